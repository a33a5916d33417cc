#include "commands.h"

#include "base/os/error.h"
#include "base/os/process.h"

#include <stdio.h>
#include <string.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_MISUSED = 2 };

typedef enum Arity { NO_OPERANDS, MODEL, MODEL_AND_ONE, MODEL_AND_FILES, MODEL_AND_INPUTS } Arity;

typedef struct Command {
    const char *name, *usage, *summary;
    Arity operands;
    unsigned groups;
    Status (*run)(Job *job);
} Command;

enum {
    COMPILES = OPTIONS_COMPILE | OPTIONS_PLUGIN,
    LOADS = OPTIONS_MODEL | OPTIONS_THREADS | OPTIONS_PLUGIN,
    RUNS = COMPILES | LOADS | OPTIONS_METHOD | OPTIONS_PIXELS,
};

static const Command commands[] = {
    {"export", "NAME|FOLDER -o MODEL.rush", "Compile a model from Hugging Face, with its tokenizer",
     MODEL, COMPILES | OPTIONS_THREADS | OPTIONS_OUTPUT | OPTIONS_EXPORT, command_export},
    {"generate", "MODEL [PROMPT]", "Answer a prompt, or with none, chat", MODEL_AND_ONE,
     LOADS | OPTIONS_GENERATE, command_generate},
    {"transcribe", "MODEL AUDIO... [--json]", "Write down what recordings say", MODEL_AND_FILES,
     LOADS | OPTIONS_LANGUAGE | OPTIONS_JSON, command_transcribe},
    {"embed", "MODEL TEXTS.txt -o OUT.npy", "Make a vector of each line, or of each picture",
     MODEL_AND_FILES, LOADS | OPTIONS_OUTPUT, command_embed},
    {"compile", "MODEL.pt2 -o MODEL.rush", "Compile what torch.export.save wrote", MODEL,
     RUNS | OPTIONS_OUTPUT | OPTIONS_EMIT, command_compile},
    {"run", "MODEL INPUT... [-o OUT.npz]", "Run a model, and save or summarize its outputs",
     MODEL_AND_INPUTS, RUNS | OPTIONS_OUTPUT, command_run},
    {"explain",
     "MODEL [--json]\n"
     "       rushlight explain MODEL [INPUT...] [--float MODEL.pt2] --html FILE",
     "Show which backend runs each node, and why", MODEL_AND_INPUTS,
     RUNS | OPTIONS_HTML | OPTIONS_FLOAT | OPTIONS_JSON, command_explain},
    {"compare",
     "MODEL INPUT... [--expect OUT.npz]\n"
     "                         [--float MODEL.pt2] [--json]",
     "Find the first layer that differs from the reference kernels", MODEL_AND_INPUTS,
     RUNS | OPTIONS_EXPECT | OPTIONS_FLOAT | OPTIONS_JSON, command_compare},
    {"bench", "MODEL [INPUT...] [--profile] [--json]", "Time a model, or each of its layers",
     MODEL_AND_INPUTS, RUNS | OPTIONS_PROFILE | OPTIONS_JSON, command_bench},
    {"attachments", "MODEL [NAME] [-o FILE]", "List the files that a model holds, or write one out",
     MODEL_AND_ONE, OPTIONS_MODEL | OPTIONS_PLUGIN | OPTIONS_OUTPUT, command_attachments},
    {"ops", "[--backend NAME] [--json]", "List the PyTorch operators that are supported",
     NO_OPERANDS, OPTIONS_FILTER | OPTIONS_PLUGIN | OPTIONS_JSON, command_ops},
};

static const char model_help[] = "MODEL is a .pt2 from torch.export.save, or a compiled .rush.\n"
                                 "Any one file to read may be -, for standard input.\n";
static const char input_help[] =
    "INPUT is x.npy (by position), name=x.npy, or a .npz (by name; arr_0, arr_1...\n"
    "by position). It may also be a picture, a recording or a classifier's text.\n";

static void print_overview(FILE *stream) {
    fputs("Rushlight compiles and runs PyTorch models, with no Python and no libtorch.\n\n"
          "usage: rushlight COMMAND [OPTION...]\n\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-13s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`rushlight COMMAND --help` describes one; `rushlight --version` gives the version.\n"
          "RUSHLIGHT_ISA=scalar|avx2|... caps the instruction set.\n"
          "The exit status is 0 when done, 1 on failure and 2 for wrong usage.\n",
          stream);
}

static void print_help(const Command *command) {
    printf("%s.\n\nusage: rushlight %s %s\n\n", command->summary, command->name, command->usage);
    if (command->groups & OPTIONS_METHOD)
        printf("%s%s\n", model_help, command->operands == MODEL_AND_INPUTS ? input_help : "");
    options_print_help(command->groups);
}

static const Command *find_command(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    return NULL;
}

static Status check_operands(const Command *command, const Options *options) {
    size_t models = command->operands != NO_OPERANDS;
    if (options->operand_count < models)
        return fail(RUSH_INVALID_ARGUMENT, "MODEL is missing");
    if (options->operand_count == models && command->operands == MODEL_AND_FILES)
        return fail(RUSH_INVALID_ARGUMENT, "the files to read are missing");
    size_t most = models + (command->operands == MODEL_AND_ONE);
    if (options->operand_count > most && command->operands < MODEL_AND_FILES)
        return fail(RUSH_INVALID_ARGUMENT, "%s is one argument too many%s", options->operands[most],
                    command->groups & OPTIONS_GENERATE ? "; put the prompt in quotes" : "");
    return NULL;
}

static Status run_command(const Command *command, int argc, char **argv, Job *job) {
    TRY(misuse(job, options_parse(argc, argv, command->groups, &job->arena, &job->options)));
    if (job->options.help) {
        print_help(command);
        return NULL;
    }
    TRY(misuse(job, check_operands(command, &job->options)));
    rush_limit_memory(job->options.max_memory);
    return command->run(job);
}

/* With no command: the overview or the version. */
static Status run_bare(const char *word, Job *job) {
    if (strcmp(word, "--version") == 0)
        printf("rushlight %s\n", rush_version());
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
        print_overview(stdout);
    else
        return misuse(job, fail(RUSH_INVALID_ARGUMENT,
                                "%s is not a command\nhelp: `rushlight "
                                "--help` lists them",
                                word));
    return NULL;
}

int main(int argc, char **argv) {
    process_begin(&argc, &argv);
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_MISUSED;
    }
    Job job = {0};
    const Command *command = find_command(argv[1]);
    Status status =
        command ? run_command(command, argc - 1, argv + 1, &job) : run_bare(argv[1], &job);
    if (job.report)
        fputs(job.report, stdout);
    if ((fflush(stdout) != 0 || ferror(stdout)) && !status)
        status = fail_errno("cannot write to standard output");

    if (status && !job.explained)
        fprintf(stderr, "error: %s\n", rush_status_message(status));
    if (job.misused && command)
        fprintf(stderr, "usage: rushlight %s %s\nhelp: `rushlight %s --help` lists the options\n",
                command->name, command->usage, command->name);
    int exit_status = job.misused ? EXIT_MISUSED : status ? EXIT_FAILED : EXIT_DONE;
    rush_status_free(status);
    job_release(&job);
    return exit_status;
}
