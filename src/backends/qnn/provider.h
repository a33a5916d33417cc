/* Qualcomm's compiler and runtime, as ONNX Runtime's C API and its QNN provider reach them. */
#pragma once

#include "types.h"

/* Loads the libraries, once for the process, and checks the target. The rest need this first. */
Status provider_start(const rush_settings *settings);

/* Only what ships is dumped. */
typedef enum Purpose { FOR_SHIPPING, FOR_CHECKING, FOR_BLAME } Purpose;

/* Gives a model whose one node holds the context binary. If the compiler rejects the model, that
 * is no failure here: its message goes to `rejection`. FOR_BLAME gives the reasons too. */
Status provider_compile(const Text *model, const rush_settings *settings, Purpose purpose,
                        Text *compiled, Text *rejection);

typedef struct HtpSession HtpSession;

Status session_open(const Text *compiled, const rush_settings *settings, HtpSession **session);
void session_close(HtpSession *session);

typedef struct PortBinding {
    NameText name;
    Dtype dtype;
    Shape shape;
    void *data;
} PortBinding;

/* `bindings` has the inputs, and then the outputs. Threads may share a session. */
Status session_run(HtpSession *session, const PortBinding *bindings, size_t input_count,
                   size_t output_count);
