/* The native methods of rushlight.Native, which says what each takes. Texts are UTF-8 in arrays of
 * bytes that end with a zero, since JNI's own encoding is not quite that. */
#include "rushlight.h"

#include <jni.h>
#include <stdlib.h>
#include <string.h>

/* A tensor is its dtype, its rank and its shape. An info adds its largest shape, and `written`. */
enum { TENSOR_WORDS = 2 + RUSH_MAX_RANK, INFO_WORDS = TENSOR_WORDS + RUSH_MAX_RANK + 1 };
enum { RUN, READ_STATE, WRITE_STATE };
enum { INPUTS, OUTPUTS, STATE };

#define POINTER(handle) ((void *)(intptr_t)(handle))

static jbyteArray bytes_of(JNIEnv *env, const char *text) {
    jbyteArray bytes = text ? (*env)->NewByteArray(env, (jsize)strlen(text)) : NULL;
    if (bytes)
        (*env)->SetByteArrayRegion(env, bytes, 0, (jsize)strlen(text), (const jbyte *)text);
    return bytes;
}

static void throw_failure(JNIEnv *env, rush_code code, const char *message) {
    jbyteArray bytes = bytes_of(env, message);
    jclass type = bytes ? (*env)->FindClass(env, "rushlight/RushlightException") : NULL;
    jmethodID make = type ? (*env)->GetMethodID(env, type, "<init>", "(I[B)V") : NULL;
    jobject error = make ? (*env)->NewObject(env, type, make, (jint)code, bytes) : NULL;
    if (error)
        (*env)->Throw(env, error);
}

static bool check(JNIEnv *env, rush_status status) {
    if (status)
        throw_failure(env, rush_status_code(status), rush_status_message(status));
    bool succeeded = !status;
    rush_status_free(status);
    return succeeded;
}

static jlong open_path(JNIEnv *env, jclass type, jbyteArray path) {
    (void)type;
    rush_program *program = NULL;
    jbyte *text = (*env)->GetByteArrayElements(env, path, NULL);
    if (!text)
        return 0;
    check(env, rush_program_open((const char *)text, NULL, &program));
    (*env)->ReleaseByteArrayElements(env, path, text, JNI_ABORT);
    return (intptr_t)program;
}

static jlong open_memory(JNIEnv *env, jclass type, jobject buffer) {
    (void)type;
    rush_program *program = NULL;
    check(env, rush_program_open_memory((*env)->GetDirectBufferAddress(env, buffer),
                                        (size_t)(*env)->GetDirectBufferCapacity(env, buffer), NULL,
                                        &program));
    return (intptr_t)program;
}

static jlong open_descriptor(JNIEnv *env, jclass type, jint descriptor, jlong offset,
                             jlong length) {
    (void)type;
    rush_program *program = NULL;
    check(env, rush_program_open_descriptor(descriptor, (uint64_t)offset, (uint64_t)length, NULL,
                                            &program));
    return (intptr_t)program;
}

static void close_program(JNIEnv *env, jclass type, jlong program) {
    (void)env, (void)type;
    rush_program_close(POINTER(program));
}

static jbyteArray method_name(JNIEnv *env, jclass type, jlong program, jint index) {
    (void)type;
    const rush_method_info *method = rush_program_method(POINTER(program), (size_t)index);
    return bytes_of(env, method ? method->name : NULL);
}

static jbyteArray describe(JNIEnv *env, jclass type, jlong program, jint method_index, jint list,
                           jint index, jlongArray words) {
    (void)type;
    const rush_method_info *method = rush_program_method(POINTER(program), (size_t)method_index);
    size_t i = (size_t)index;
    const rush_tensor_info *info = list == STATE ? rush_program_state(POINTER(program), i)
                                   : list == INPUTS
                                       ? (i < method->input_count ? method->inputs[i] : NULL)
                                       : (i < method->output_count ? method->outputs[i] : NULL);
    if (!info)
        return NULL;
    jlong facts[INFO_WORDS] = {info->dtype, info->rank, [INFO_WORDS - 1] = info->written};
    memcpy(facts + 2, info->min_shape, sizeof info->min_shape);
    memcpy(facts + TENSOR_WORDS, info->max_shape, sizeof info->max_shape);
    (*env)->SetLongArrayRegion(env, words, 0, INFO_WORDS, facts);
    return bytes_of(env, info->name);
}

static jlong create_context(JNIEnv *env, jclass type, jlong program, jint threads) {
    (void)type;
    rush_context *context = NULL;
    rush_context_options options = {sizeof options, .threads = threads};
    check(env, rush_context_create(POINTER(program), &options, &context));
    return (intptr_t)context;
}

static void destroy_context(JNIEnv *env, jclass type, jlong context) {
    (void)env, (void)type;
    rush_context_destroy(POINTER(context));
}

static void cancel(JNIEnv *env, jclass type, jlong context) {
    (void)env, (void)type;
    rush_context_cancel(POINTER(context));
}

static void reset(JNIEnv *env, jclass type, jlong context) {
    (void)type;
    check(env, rush_state_reset(POINTER(context)));
}

static void read_tensor(JNIEnv *env, jobjectArray buffers, jlongArray words, jsize i,
                        rush_tensor *tensor) {
    jlong facts[TENSOR_WORDS];
    (*env)->GetLongArrayRegion(env, words, i * TENSOR_WORDS, TENSOR_WORDS, facts);
    *tensor =
        (rush_tensor){sizeof *tensor, .dtype = (rush_dtype)facts[0], .rank = (int32_t)facts[1]};
    memcpy(tensor->shape, facts + 2, sizeof tensor->shape);
    jobject buffer = (*env)->GetObjectArrayElement(env, buffers, i);
    if (buffer) {
        tensor->data = (*env)->GetDirectBufferAddress(env, buffer);
        tensor->capacity = (size_t)(*env)->GetDirectBufferCapacity(env, buffer);
    }
    (*env)->DeleteLocalRef(env, buffer);
}

/* False, having thrown. */
static bool write_tensor(JNIEnv *env, jobjectArray buffers, jlongArray words, jsize i,
                         const rush_tensor *tensor) {
    static char nothing;
    jlong facts[TENSOR_WORDS] = {tensor->dtype, tensor->rank};
    jlong bytes = (jlong)rush_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= facts[2 + axis] = tensor->shape[axis];
    if (bytes > INT32_MAX) {
        throw_failure(env, RUSH_UNSUPPORTED, "a result is past a Java buffer's limit of 2 GiB");
        return false;
    }
    (*env)->SetLongArrayRegion(env, words, i * TENSOR_WORDS, TENSOR_WORDS, facts);
    jobject view = (*env)->NewDirectByteBuffer(env, bytes ? tensor->data : &nothing, bytes);
    if (!view)
        return false;
    (*env)->SetObjectArrayElement(env, buffers, i, view);
    (*env)->DeleteLocalRef(env, view);
    return true;
}

static void call(JNIEnv *env, jclass type, jlong handle, jint action, jbyteArray name,
                 jobjectArray buffers, jlongArray words, jint inputs) {
    (void)type;
    rush_context *context = POINTER(handle);
    jsize count = (*env)->GetArrayLength(env, buffers);
    rush_tensor *tensors = calloc((size_t)count + 1, sizeof *tensors);
    if (!tensors) {
        throw_failure(env, RUSH_OUT_OF_MEMORY, "out of memory");
        return;
    }
    for (jsize i = 0; i < count; i++)
        read_tensor(env, buffers, words, i, &tensors[i]);
    const char *text = (const char *)(*env)->GetByteArrayElements(env, name, NULL);
    bool done = text && check(env, action == READ_STATE ? rush_state_read(context, text, tensors)
                                   : action == WRITE_STATE
                                       ? rush_state_write(context, text, tensors)
                                       : rush_run(context, text, tensors, (size_t)inputs,
                                                  tensors + inputs, (size_t)(count - inputs)));
    for (jsize i = inputs; done && i < count; i++)
        done = write_tensor(env, buffers, words, i, &tensors[i]);
    if (text)
        (*env)->ReleaseByteArrayElements(env, name, (jbyte *)text, JNI_ABORT);
    free(tensors);
}

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM *vm, void *reserved) {
    (void)reserved;
    static const JNINativeMethod methods[] = {
        {"openPath", "([B)J", (void *)open_path},
        {"openMemory", "(Ljava/nio/ByteBuffer;)J", (void *)open_memory},
        {"openDescriptor", "(IJJ)J", (void *)open_descriptor},
        {"closeProgram", "(J)V", (void *)close_program},
        {"methodName", "(JI)[B", (void *)method_name},
        {"describe", "(JIII[J)[B", (void *)describe},
        {"createContext", "(JI)J", (void *)create_context},
        {"destroyContext", "(J)V", (void *)destroy_context},
        {"cancel", "(J)V", (void *)cancel},
        {"reset", "(J)V", (void *)reset},
        {"call", "(JI[B[Ljava/nio/ByteBuffer;[JI)V", (void *)call},
    };
    JNIEnv *env;
    if ((*vm)->GetEnv(vm, (void **)&env, JNI_VERSION_1_6) != JNI_OK)
        return JNI_ERR;
    jclass type = (*env)->FindClass(env, "rushlight/Native");
    return type && (*env)->RegisterNatives(env, type, methods, sizeof methods / sizeof *methods) ==
                       0
               ? JNI_VERSION_1_6
               : JNI_ERR;
}
