/* Qualcomm's compiler and runtime, as ONNX Runtime's C API and its QNN provider reach them. */
#ifndef RUSH_QNN_PROVIDER_H
#define RUSH_QNN_PROVIDER_H

#include "types.h"

/* Loads the libraries, once for the process, and checks the target. The rest need this first. */
rush_status provider_start(const rush_settings *settings);
/* Qualcomm's number for the target, or NULL if it is not a chip of theirs. */
const char *provider_chip(const rush_settings *settings);
/* Text that differs for each release of the libraries. */
const char *provider_version(void);

/* Only what ships is dumped. */
typedef enum Purpose { FOR_SHIPPING, FOR_CHECKING, FOR_BLAME } Purpose;

/* Gives a model whose one node holds the context binary. If the compiler rejects the model, that
 * is no failure here: its message goes to `rejection`. FOR_BLAME gives the reasons too. */
rush_status provider_compile(const Buffer *model, const rush_settings *settings, Purpose purpose,
                             Buffer *compiled, Buffer *rejection);

typedef struct Session Session;

rush_status session_open(const Buffer *compiled, const rush_settings *settings, Session **session);
void session_close(Session *session);

typedef struct Binding {
    NameText name;
    rush_dtype dtype;
    Shape shape;
    void *data;
} Binding;

/* `bindings` has the inputs, and then the outputs. Threads may share a session. */
rush_status session_run(Session *session, const Binding *bindings, size_t input_count,
                        size_t output_count);

#endif
