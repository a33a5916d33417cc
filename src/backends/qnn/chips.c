#include "chips.h"

/* In each list the first is the default. */
static const Chip chips[] = {
    {"sm8650", "57", 75},  {"sm8550", "43", 73},  {"sm8750", "69", 79},  {"sm8850", "87", 81},
    {"qcs6490", "93", 68}, {"qcm6490", "93", 68}, {"qcs9100", "77", 73}, {"sc8380xp", "60", 73},
};
static const char *const power_modes[] = {
    "burst", "sustained_high_performance", "high_performance", "balanced", "power_saver", "default",
    NULL};

const char *const option_keys[] = {"power", NULL};

const Chip *chip_of(const rush_settings *settings) {
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (!settings->target[0] || strcmp(settings->target, chips[i].name) == 0)
            return &chips[i];
    return NULL;
}

const char *power_mode_of(const rush_settings *settings) {
    const char *given = backend_option(settings, "power");
    return given ? given : power_modes[0];
}

Status settings_check(const rush_settings *settings) {
    const char *names[COUNT_OF(chips) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        names[i] = chips[i].name;
    size_t index;
    TRY(choose_name("qnn", "target", *settings->target ? settings->target : NULL, names, &index));
    return choose_name("qnn", "power mode", power_mode_of(settings), power_modes, &index);
}
