#include "provider.h"

#include "base/os/library.h"
#include "base/os/path.h"
#include "base/os/thread.h"
#include "chips.h"
#include "libraries.h"

#include <onnxruntime_c_api.h>
#include <stdlib.h>

#define PROVIDER "QNNExecutionProvider"
#define NO_FALLBACK "fallback to CPU EP" /* how ONNX Runtime words any operator's rejection */
#define DUMP "RUSHLIGHT_QNN_DUMP"
#define SKELETONS "ADSP_LIBRARY_PATH"
#define HELP "\nhelp: pip install '" REQUIREMENT "'"

enum { LOG_BYTES = 600 }; /* of a failure's log, the first lines say the most */

/* On x86-64, libQnnHtp.so is the emulator, which the provider lists under the CPU. */
#ifdef __x86_64__
#define DEVICE_TYPE OrtHardwareDeviceType_CPU
#else
#define DEVICE_TYPE OrtHardwareDeviceType_NPU
#endif

/* ONNX Runtime has one environment for a process, and neither library can be unloaded. */
static struct {
    Lock lock; /* Qualcomm's libraries are entered by one thread at a time */
    const OrtApi *api;
    OrtEnv *env;
    const OrtEpDevice *device; /* set last */
    VendorFiles files;
    Text log;
    size_t dumped;
} ort;

/* Why an operator was rejected is only in the log, where QNN marks its errors with <E>. */
static void keep_message(void *user, OrtLoggingLevel level, const char *category, const char *id,
                         const char *location, const char *message) {
    (void)user, (void)category, (void)id, (void)location;
    const char *marked = strstr(message, "<E> "), *reason = strstr(message, "REASON : ");
    if ((level < ORT_LOGGING_LEVEL_ERROR && !marked && !reason) || strstr(message, NO_FALLBACK))
        return;
    message = marked ? marked : reason ? reason : message;
    if (ort.log.length < LOG_BYTES && !(ort.log.length && strstr(ort.log.chars, message)))
        text_add(&ort.log, "\n  %.*s", (int)strcspn(message, "\n"), message);
}

static const char *logged(void) {
    return ort.log.length ? ort.log.chars : "";
}

static void enter(void) {
    lock_acquire(&ort.lock);
}

static Status leave(Status status) {
    text_release(&ort.log);
    lock_release(&ort.lock);
    return status;
}

static Status translate(OrtStatus *theirs) {
    if (!theirs)
        return NULL;
    Status status = fail(RUSH_SYSTEM, "%s%s", ort.api->GetErrorMessage(theirs), logged());
    ort.api->ReleaseStatus(theirs);
    return status;
}

#define ORT(call) TRY(translate(call))

/* ---- Loading ---- */

static Status load_onnxruntime(void) {
    TRY(vendor_files_find(&ort.files));
    const Path path = ort.files.onnxruntime;
    Library *library;
    environment_set("ORT_DISABLE_TELEMETRY", "1");
    TRY(library_open(path.text, &library));
    typedef const OrtApiBase *GetApiBase(void);
    GetApiBase *base = (GetApiBase *)library_function(library, "OrtGetApiBase");
    if (!base || !(ort.api = base()->GetApi(ORT_API_VERSION)))
        return fail(RUSH_UNSUPPORTED, "%s is too old" HELP, path.text);
    ORT(ort.api->CreateEnvWithCustomLogger(keep_message, NULL, ORT_LOGGING_LEVEL_VERBOSE,
                                           "rushlight", &ort.env));
    return translate(ort.api->DisableTelemetryEvents(ort.env));
}

static Status register_provider(void) {
    Arena arena = {0};
    /* Where the driver looks for the libraries that run on the HTP itself. */
    if (DEVICE_TYPE == OrtHardwareDeviceType_NPU && !environment_get(&arena, SKELETONS))
        environment_set(SKELETONS, ort.files.folder.text);
    const void *path;
    Status status = path_for_system(ort.files.provider.text, &arena, &path);
    if (!status)
        status = translate(ort.api->RegisterExecutionProviderLibrary(ort.env, PROVIDER, path));
    arena_release(&arena);
    return status;
}

static Status load_provider(void) {
    /* The emulator greets standard output as it loads, where it would spoil a program's results. */
    Library *htp;
    TRY(library_open_quietly(ort.files.htp.text, &htp));
    TRY(register_provider());
    const OrtEpDevice *const *devices;
    size_t count;
    ORT(ort.api->GetEpDevices(ort.env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort.api->EpDevice_EpName(devices[i]), PROVIDER) == 0 &&
            ort.api->HardwareDevice_Type(ort.api->EpDevice_Device(devices[i])) == DEVICE_TYPE)
            ort.device = devices[i];
    return ort.device
               ? NULL
               : fail(RUSH_UNSUPPORTED, "this machine has no NPU that Qualcomm's provider finds");
}

Status provider_start(const rush_settings *settings) {
    TRY(settings_check(settings));
    enter();
    Status status = ort.env ? NULL : load_onnxruntime();
    return leave(status || ort.device ? status : load_provider());
}

/* ---- Compiling and running ---- */

/* `dump` is a folder, or NULL. */
static Status make_options(const rush_settings *settings, const char *dump,
                           OrtSessionOptions **options) {
    const OrtApi *api = ort.api;
    ORT(api->CreateSessionOptions(options));
    ORT(api->SetIntraOpNumThreads(*options, 1));
    ORT(api->SetSessionLogSeverityLevel(*options, ORT_LOGGING_LEVEL_WARNING));
    /* ONNX Runtime's own rewrites merge roundings, and compute on its CPU. */
    ORT(api->SetSessionGraphOptimizationLevel(*options, ORT_DISABLE_ALL));
    ORT(api->AddSessionConfigEntry(*options, "session.disable_cpu_ep_fallback", "1"));
    const Chip *chip = chip_of(settings);
    const char *keys[] = {"backend_path",
                          "soc_model",
                          "offload_graph_io_quantization",
                          "enable_htp_fp16_precision",
                          "htp_performance_mode",
                          "dump_json_qnn_graph",
                          "json_qnn_graph_dir"};
    const char *values[] = {ort.files.htp.text,
                            chip->soc_model,
                            "0",
                            chip->generation >= FULL_HTP ? "1" : "0",
                            power_mode_of(settings),
                            "1",
                            dump};
    size_t count = COUNT_OF(keys) - (dump ? 0 : 2);
    return translate(api->SessionOptionsAppendExecutionProvider_V2(*options, ort.env, &ort.device,
                                                                   1, keys, values, count));
}

static OrtStatus *append_bytes(void *buffer, const void *bytes, size_t size) {
    text_add_bytes(buffer, bytes, size);
    return NULL;
}

static Status compile_with(const Text *model, OrtSessionOptions *options, bool verbose,
                           OrtModelCompilationOptions **job, Text *compiled, Text *rejection) {
    const OrtCompileApi *api = ort.api->GetCompileApi();
    if (verbose)
        ORT(ort.api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_VERBOSE));
    ORT(api->CreateModelCompilationOptionsFromSessionOptions(ort.env, options, job));
    ORT(api->ModelCompilationOptions_SetInputModelFromBuffer(*job, model->chars, model->length));
    ORT(api->ModelCompilationOptions_SetEpContextEmbedMode(*job, true));
    ORT(api->ModelCompilationOptions_SetOutputModelWriteFunc(*job, append_bytes, compiled));
    OrtStatus *status = api->CompileModel(ort.env, *job);
    if (status) {
        const char *message = ort.api->GetErrorMessage(status);
        text_add(rejection, "%s%s",
                 strstr(message, NO_FALLBACK) ? "an operator is not supported" : message, logged());
    }
    ort.api->ReleaseStatus(status);

    return compiled->failed || rejection->failed ? out_of_memory() : NULL;
}

/* The provider's own dump shows what it made of this. */
static Status dump_model(const Text *model, const char *dump) {
    char name[32];
    snprintf(name, sizeof name, "%zu.onnx", ort.dumped++);
    return folder_write(dump, name, model);
}

Status provider_compile(const Text *model, const rush_settings *settings, Purpose purpose,
                        Text *compiled, Text *rejection) {
    OrtSessionOptions *options = NULL;
    OrtModelCompilationOptions *job = NULL;
    enter();
    const char *dump = purpose == FOR_SHIPPING ? getenv(DUMP) : NULL;
    Status status = dump ? dump_model(model, dump) : NULL;
    if (!status)
        status = make_options(settings, dump, &options);
    if (!status)
        status = compile_with(model, options, purpose == FOR_BLAME, &job, compiled, rejection);
    ort.api->GetCompileApi()->ReleaseModelCompilationOptions(job);
    ort.api->ReleaseSessionOptions(options);
    return leave(status);
}

Status session_open(const Text *compiled, const rush_settings *settings, HtpSession **session) {
    OrtSessionOptions *options = NULL;
    OrtSession *opened = NULL;
    enter();
    Status status = make_options(settings, NULL, &options);
    if (!status)
        status = translate(ort.api->CreateSessionFromArray(ort.env, compiled->chars,
                                                           compiled->length, options, &opened));
    ort.api->ReleaseSessionOptions(options);
    *session = (HtpSession *)opened;
    return leave(status);
}

void session_close(HtpSession *session) {
    enter();
    ort.api->ReleaseSession((OrtSession *)session);
    leave(NULL);
}

static Status wrap(const PortBinding *binding, const OrtMemoryInfo *memory, OrtValue **value) {
    size_t bytes = shape_volume(binding->shape) * rush_dtype_size(binding->dtype);
    return translate(ort.api->CreateTensorWithDataAsOrtValue(
        memory, binding->data, bytes, binding->shape.sizes, (size_t)binding->shape.rank,
        (ONNXTensorElementDataType)onnx_type(binding->dtype), value));
}

Status session_run(HtpSession *session, const PortBinding *bindings, size_t input_count,
                   size_t output_count) {
    size_t count = input_count + output_count;
    const char **names = memory_allocate(count * sizeof *names);
    OrtValue **values = memory_allocate(count * sizeof *values);
    OrtMemoryInfo *memory = NULL;
    enter();
    Status status = names && values ? translate(ort.api->CreateCpuMemoryInfo(
                                          OrtDeviceAllocator, OrtMemTypeDefault, &memory))
                                    : out_of_memory();
    size_t wrapped = 0;
    while (!status && wrapped < count) {
        names[wrapped] = bindings[wrapped].name.text;
        if (!(status = wrap(&bindings[wrapped], memory, &values[wrapped])))
            wrapped++;
    }
    if (!status)
        status = translate(ort.api->Run((OrtSession *)session, NULL, names,
                                        (const OrtValue *const *)values, input_count,
                                        names + input_count, output_count, values + input_count));
    while (wrapped > 0)
        ort.api->ReleaseValue(values[--wrapped]);
    ort.api->ReleaseMemoryInfo(memory);
    memory_release(names);
    memory_release(values);
    return leave(status);
}
