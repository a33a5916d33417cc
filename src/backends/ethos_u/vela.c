#include "vela.h"

#include "lower/grid.h"
#include "tosa_tools.h"

#include <inttypes.h>
#include <stdio.h>

/* Runs Vela's command line, and lays out its two results as a Compiled. */
static const char script[] =
    "import csv, glob, struct, sys\n"
    "try:\n"
    "    import numpy\n"
    "    from ethosu.vela.vela import main\n"
    "except ImportError as error:\n"
    "    sys.exit(f\"{error}\\nhelp: pip install 'rushlight[ethos-u]'\")\n"
    "try:\n"
    "    if main(sys.argv[1:]):\n"
    "        sys.exit(1)\n"
    "except Exception as error:\n"
    "    sys.exit(str(error))\n"
    "raw = numpy.load('graph_vela.npz')\n"
    "summary, = csv.DictReader(open(*glob.glob('graph_summary_*.csv')))\n"
    "if {*raw['input_region'], *raw['output_region']} != {1}:\n"
    "    sys.exit('an input or output is outside the scratch region')\n"
    "commands, weights = raw['cmd_data'].tobytes(), raw['weight_data'].tobytes()\n"
    "inputs, outputs = raw['input_offset'], raw['output_offset']\n"
    "numbers = [0, float(summary['cycles_total']), float(summary['inference_time']) * 1e9,\n"
    "           len(commands), len(weights), raw['scratch_size'], raw['scratch_fast_size'],\n"
    "           len(inputs), len(outputs), *inputs, *outputs]\n"
    "with open('compiled', 'wb') as file:\n"
    "    file.write(struct.pack(f'{len(numbers)}Q', *map(int, numbers)) + commands + weights)\n";

Status vela_find(Package *vela) {
    return package_find("ethosu", REQUIREMENT, vela);
}

/* FNV-1a. */
static uint64_t checksum(const uint8_t *cache, size_t bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = sizeof hash; i < bytes; i++)
        hash = (hash ^ cache[i]) * 0x100000001b3;
    return hash;
}

const uint8_t *compiled_commands(const Compiled *c) {
    return (const uint8_t *)(c->offsets + c->input_count + c->output_count);
}

bool compiled_fits(const void *cache, size_t bytes, const rush_graph *graph) {
    const Compiled *c = cache;
    size_t count = graph->input_count + graph->output_count;
    size_t head = sizeof *c + count * sizeof *c->offsets;
    if (bytes < head || c->checksum != checksum(cache, bytes) ||
        c->input_count != graph->input_count || c->output_count != graph->output_count ||
        c->command_bytes > bytes - head || c->weight_bytes != bytes - head - c->command_bytes)
        return false;
    for (size_t i = 0; i < count; i++) {
        const rush_value *value =
            i < graph->input_count ? graph->inputs[i] : graph->outputs[i - graph->input_count];
        uint64_t size = (uint64_t)ELEMENTS(value) * type_bytes(grid_of(value).type);
        if (size > c->scratch_bytes || c->offsets[i] > c->scratch_bytes - size)
            return false;
    }
    return true;
}

uint64_t compiled_sram(const Compiled *c, const Settings *settings) {
    if (settings->memory_mode == DEDICATED_SRAM)
        return c->fast_scratch_bytes;
    return c->scratch_bytes + (settings->memory_mode == SRAM_ONLY ? c->weight_bytes : 0);
}

typedef struct VelaJob {
    const rush_graph *graph;
    const Settings *settings;
    Package vela, tools;
    Path folder;
    Text output; /* of Vela's last run */
} VelaJob;

/* `goal` is Performance or Size. */
static Status run_vela(VelaJob *job, size_t node_count, const char *goal, bool *succeeded) {
    const Settings *s = job->settings;
    TRY(tosa_serialize(&job->tools, job->folder.text, job->graph, node_count, s->u85, NULL));
    char budget[48];
    snprintf(budget, sizeof budget, "--arena-cache-size=%" PRIu64, s->sram);
    /* clang-format off */
    const char *arguments[] = {
        job->vela.python.text, "-P", "-c", script, TOSA_FILE,
        "--output-format=raw", "--output-dir=.", "--config=Arm/vela.ini",
        "--accelerator-config", s->target,
        "--system-config", s->system_config,
        "--memory-mode", s->memory_mode_name,
        "--optimise", goal,
        s->sram ? budget : NULL, NULL};
    /* clang-format on */
    text_release(&job->output);
    return process_run(&(Process){arguments, .folder = job->folder.text}, &job->output, succeeded);
}

/* Vela knows nothing of nodes, and may crash without a word. The one to blame is the last of the
 * shortest beginning of the partition that it rejects. */
static Status blame(VelaJob *job, const char *goal) {
    size_t accepted = 0, rejected = job->graph->node_count;
    bool succeeded = false;
    while (rejected - accepted > 1) {
        size_t middle = (accepted + rejected) / 2;
        TRY(run_vela(job, middle, goal, &succeeded));
        *(succeeded ? &accepted : &rejected) = middle;
    }
    if (succeeded)
        TRY(run_vela(job, rejected, goal, &succeeded));
    const rush_node *node = job->graph->nodes[rejected - 1];
    return host->fail(RUSH_UNSUPPORTED, node,
                      "Vela rejects the partition at this node:\n%s"
                      "help: --exclude '%s' keeps the node off the NPU",
                      job->output.chars, node->origin->node);
}

static Status compile_for(VelaJob *job, const char *goal, Text *cache) {
    bool succeeded;
    TRY(run_vela(job, job->graph->node_count, goal, &succeeded));
    if (!succeeded)
        return blame(job, goal);
    text_release(cache);
    TRY(folder_read(job->folder.text, "compiled", cache));
    if (cache->length >= sizeof(Compiled))
        ((Compiled *)cache->chars)->checksum = checksum((uint8_t *)cache->chars, cache->length);
    if (!compiled_fits(cache->chars, cache->length, job->graph))
        return host->fail(RUSH_UNSUPPORTED, job->graph->nodes[0],
                          "Vela changed the inputs or outputs of the partition that begins here");
    return NULL;
}

/* Vela takes the budget as a hint, and may overshoot it even where a slower schedule would fit. */
static Status compile_within_budget(VelaJob *job, Text *cache) {
    static const char *const goals[] = {"Performance", "Size"};
    uint64_t budget = job->settings->sram, least = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(goals); i++) {
        TRY(compile_for(job, goals[i], cache));
        uint64_t needed = compiled_sram((Compiled *)cache->chars, job->settings);
        if (!budget || needed <= budget)
            return NULL;
        least = needed < least ? needed : least;
    }
    return host->fail(RUSH_UNSUPPORTED, job->graph->nodes[0],
                      "the partition that begins here needs %" PRIu64
                      " bytes of SRAM, and the budget is %" PRIu64,
                      least, budget);
}

Status vela_compile(const rush_graph *graph, const Settings *settings, Text *cache) {
    VelaJob job = {.graph = graph, .settings = settings};
    TRY(vela_find(&job.vela));
    TRY(tosa_tools_find(&job.tools));
    TRY(folder_for_tools(&job.folder));
    Status status = compile_within_budget(&job, cache);
    folder_remove(job.folder.text);
    text_release(&job.output);
    return status;
}
