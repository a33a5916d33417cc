#include "provider.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <onnxruntime_c_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROVIDER "QNNExecutionProvider"
#define NO_FALLBACK "fallback to CPU EP" /* how ONNX Runtime words any operator's rejection */
#define DUMP "RUSHLIGHT_QNN_DUMP"
#define HELP "\nhelp: pip install 'rushlight[qnn]'"

enum { LOG_BYTES = 600 }; /* of a failure's log, the first lines say the most */

/* On x86-64, libQnnHtp.so is the emulator, which the provider lists under the CPU. */
#ifdef __x86_64__
#define DEVICE_TYPE OrtHardwareDeviceType_CPU
#else
#define DEVICE_TYPE OrtHardwareDeviceType_NPU
#endif

/* The first is the default. */
static const struct {
    const char *name, *soc_model;
} chips[] = {{"sm8650", "57"}, {"sm8550", "43"}, {"sm8750", "69"}, {"sm8850", "87"}};

/* ONNX Runtime has one environment for a process, and neither library can be unloaded. */
static struct {
    pthread_mutex_t lock; /* Qualcomm's libraries are entered by one thread at a time */
    const OrtApi *api;
    OrtEnv *env;
    const OrtEpDevice *device; /* set last */
    Path htp;
    Buffer version, log;
    size_t dumped;
} ort = {.lock = PTHREAD_MUTEX_INITIALIZER};

const char *provider_chip(const rush_settings *settings) {
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (!settings->target[0] || strcmp(settings->target, chips[i].name) == 0)
            return chips[i].soc_model;
    return NULL;
}

/* Why an operator was rejected is only in the log, where QNN marks its errors with <E>. */
static void keep_message(void *user, OrtLoggingLevel level, const char *category, const char *id,
                         const char *location, const char *message) {
    (void)user, (void)category, (void)id, (void)location;
    const char *marked = strstr(message, "<E> "), *reason = strstr(message, "REASON : ");
    if ((level < ORT_LOGGING_LEVEL_ERROR && !marked && !reason) || strstr(message, NO_FALLBACK))
        return;
    message = marked ? marked : reason ? reason : message;
    if (ort.log.size < LOG_BYTES && !(ort.log.size && strstr(ort.log.data, message)))
        buffer_print(&ort.log, "\n  %.*s", (int)strcspn(message, "\n"), message);
}

static const char *logged(void) {
    return ort.log.size ? ort.log.data : "";
}

static void enter(void) {
    pthread_mutex_lock(&ort.lock);
}

static rush_status leave(rush_status status) {
    buffer_release(&ort.log);
    pthread_mutex_unlock(&ort.lock);
    return status;
}

static rush_status translate(OrtStatus *theirs) {
    if (!theirs)
        return NULL;
    rush_status status =
        host->fail(RUSH_SYSTEM, NULL, "%s%s", ort.api->GetErrorMessage(theirs), logged());
    ort.api->ReleaseStatus(theirs);
    return status;
}

#define ORT(call) TRY(translate(call))

/* ---- Loading ---- */

static rush_status open_library(const char *path, void **library) {
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return *library ? NULL : host->fail(RUSH_UNSUPPORTED, NULL, "%s" HELP, dlerror());
}

/* The file's name ends with its version. */
static rush_status find_library(const Path *folder, const char *stem, Path *path) {
    DIR *listing = opendir(folder->text);
    const struct dirent *entry = NULL;
    while (listing && (entry = readdir(listing)) && strncmp(entry->d_name, stem, strlen(stem)) != 0)
        continue;
    rush_status status = path_join(folder, entry ? entry->d_name : stem, path);
    if (listing)
        closedir(listing);
    return status;
}

static rush_status load_onnxruntime(void) {
    Package package;
    TRY(package_find("onnxruntime", "qnn", &package));
    Path folder, path;
    TRY(path_join(&package.folder, "capi", &folder));
    TRY(find_library(&folder, "libonnxruntime.so", &path));
    void *library;
    setenv("ORT_DISABLE_TELEMETRY", "1", true);
    TRY(open_library(path.text, &library));
    void *symbol = dlsym(library, "OrtGetApiBase");
    const OrtApiBase *(*base)(void);
    memcpy(&base, &symbol, sizeof base);
    if (!base || !(ort.api = base()->GetApi(ORT_API_VERSION)))
        return host->fail(RUSH_UNSUPPORTED, NULL, "%s is too old" HELP, path.text);
    ORT(ort.api->CreateEnvWithCustomLogger(keep_message, NULL, ORT_LOGGING_LEVEL_VERBOSE,
                                           "rushlight", &ort.env));
    return translate(ort.api->DisableTelemetryEvents(ort.env));
}

/* The emulator greets standard output as it loads, where it would spoil a program's results. */
static rush_status load_quietly(const Path *path) {
    fflush(stdout);
    int saved = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDOUT_FILENO);
    void *library;
    rush_status status = open_library(path->text, &library);
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    close(nowhere);
    return status;
}

static rush_status load_provider(void) {
    Package package;
    Path provider;
    TRY(package_find("onnxruntime_qnn", "qnn", &package));
    TRY(path_join(&package.folder, "libQnnHtp.so", &ort.htp));
    TRY(path_join(&package.folder, "libonnxruntime_providers_qnn.so", &provider));
    TRY(load_quietly(&ort.htp));
    TRY(folder_read(&package.folder, "build_and_package_info.py", &ort.version));
    ORT(ort.api->RegisterExecutionProviderLibrary(ort.env, PROVIDER, provider.text));
    const OrtEpDevice *const *devices;
    size_t count;
    ORT(ort.api->GetEpDevices(ort.env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(ort.api->EpDevice_EpName(devices[i]), PROVIDER) == 0 &&
            ort.api->HardwareDevice_Type(ort.api->EpDevice_Device(devices[i])) == DEVICE_TYPE)
            ort.device = devices[i];
    return ort.device ? NULL
                      : host->fail(RUSH_UNSUPPORTED, NULL, "Qualcomm's provider finds no HTP");
}

rush_status provider_start(const rush_settings *settings) {
    if (!provider_chip(settings))
        return host->fail(RUSH_INVALID_ARGUMENT, NULL,
                          "qnn has no target `%s`: choose sm8550, sm8650, sm8750 or sm8850",
                          settings->target);
    enter();
    rush_status status = ort.env ? NULL : load_onnxruntime();
    return leave(status || ort.device ? status : load_provider());
}

const char *provider_version(void) {
    return ort.version.data;
}

/* ---- Compiling and running ---- */

/* `dump` is a folder, or NULL. */
static rush_status make_options(const rush_settings *settings, const char *dump,
                                OrtSessionOptions **options) {
    const OrtApi *api = ort.api;
    ORT(api->CreateSessionOptions(options));
    ORT(api->SetIntraOpNumThreads(*options, 1));
    ORT(api->SetSessionLogSeverityLevel(*options, ORT_LOGGING_LEVEL_WARNING));
    /* ONNX Runtime's own rewrites merge roundings, and compute on its CPU. */
    ORT(api->SetSessionGraphOptimizationLevel(*options, ORT_DISABLE_ALL));
    ORT(api->AddSessionConfigEntry(*options, "session.disable_cpu_ep_fallback", "1"));
    const char *keys[] = {"backend_path",
                          "soc_model",
                          "offload_graph_io_quantization",
                          "enable_htp_fp16_precision",
                          "dump_json_qnn_graph",
                          "json_qnn_graph_dir"};
    const char *values[] = {ort.htp.text, provider_chip(settings), "0", "1", "1", dump};
    size_t count = COUNT_OF(keys) - (dump ? 0 : 2);
    return translate(api->SessionOptionsAppendExecutionProvider_V2(*options, ort.env, &ort.device,
                                                                   1, keys, values, count));
}

static OrtStatus *append_bytes(void *buffer, const void *bytes, size_t size) {
    buffer_add(buffer, bytes, size);
    return NULL;
}

static rush_status compile_with(const Buffer *model, OrtSessionOptions *options, bool verbose,
                                OrtModelCompilationOptions **job, Buffer *compiled,
                                Buffer *rejection) {
    const OrtCompileApi *api = ort.api->GetCompileApi();
    if (verbose)
        ORT(ort.api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_VERBOSE));
    ORT(api->CreateModelCompilationOptionsFromSessionOptions(ort.env, options, job));
    ORT(api->ModelCompilationOptions_SetInputModelFromBuffer(*job, model->data, model->size));
    ORT(api->ModelCompilationOptions_SetEpContextEmbedMode(*job, true));
    ORT(api->ModelCompilationOptions_SetOutputModelWriteFunc(*job, append_bytes, compiled));
    OrtStatus *status = api->CompileModel(ort.env, *job);
    if (status) {
        const char *message = ort.api->GetErrorMessage(status);
        buffer_print(rejection, "%s%s",
                     strstr(message, NO_FALLBACK) ? "an operator is not supported" : message,
                     logged());
    }
    ort.api->ReleaseStatus(status);

    return compiled->failed || rejection->failed ? out_of_memory() : NULL;
}

/* The provider's own dump shows what it made of this. */
static rush_status dump_model(const Buffer *model, const char *dump) {
    Path folder;
    char name[32];
    snprintf(folder.text, sizeof folder.text, "%s", dump);
    snprintf(name, sizeof name, "%zu.onnx", ort.dumped++);
    return folder_write(&folder, name, model->data, model->size);
}

rush_status provider_compile(const Buffer *model, const rush_settings *settings, Purpose purpose,
                             Buffer *compiled, Buffer *rejection) {
    OrtSessionOptions *options = NULL;
    OrtModelCompilationOptions *job = NULL;
    enter();
    const char *dump = purpose == FOR_SHIPPING ? getenv(DUMP) : NULL;
    rush_status status = dump ? dump_model(model, dump) : NULL;
    if (!status)
        status = make_options(settings, dump, &options);
    if (!status)
        status = compile_with(model, options, purpose == FOR_BLAME, &job, compiled, rejection);
    ort.api->GetCompileApi()->ReleaseModelCompilationOptions(job);
    ort.api->ReleaseSessionOptions(options);
    return leave(status);
}

rush_status session_open(const Buffer *compiled, const rush_settings *settings, Session **session) {
    OrtSessionOptions *options = NULL;
    OrtSession *opened = NULL;
    enter();
    rush_status status = make_options(settings, NULL, &options);
    if (!status)
        status = translate(ort.api->CreateSessionFromArray(ort.env, compiled->data, compiled->size,
                                                           options, &opened));
    ort.api->ReleaseSessionOptions(options);
    *session = (Session *)opened;
    return leave(status);
}

void session_close(Session *session) {
    enter();
    ort.api->ReleaseSession((OrtSession *)session);
    leave(NULL);
}

static rush_status wrap(const Binding *binding, const OrtMemoryInfo *memory, OrtValue **value) {
    size_t bytes = shape_elements(&binding->shape) * onnx_element_bytes(binding->dtype);
    return translate(ort.api->CreateTensorWithDataAsOrtValue(
        memory, binding->data, bytes, binding->shape.sizes, (size_t)binding->shape.rank,
        (ONNXTensorElementDataType)onnx_type(binding->dtype), value));
}

rush_status session_run(Session *session, const Binding *bindings, size_t input_count,
                        size_t output_count) {
    size_t count = input_count + output_count;
    const char **names = host->allocate(count * sizeof *names);
    OrtValue **values = host->allocate(count * sizeof *values);
    OrtMemoryInfo *memory = NULL;
    enter();
    rush_status status = names && values ? translate(ort.api->CreateCpuMemoryInfo(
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
    host->release(names);
    host->release(values);
    return leave(status);
}
