/* llama.cpp's interface, without the structs that ctypes would have to copy. */
#include <llama.h>

static void stay_quiet(enum ggml_log_level level, const char *text, void *user) {
    (void)level, (void)text, (void)user;
}

struct llama_model *shim_load(const char *path) {
    llama_log_set(stay_quiet, NULL);
    llama_backend_init();
    /* conda-forge's build hands attention's products to BLAS, which makes them slower. */
    ggml_backend_reg_t blas = ggml_backend_reg_by_name("BLAS");
    if (blas)
        ggml_backend_unload(blas);
    return llama_model_load_from_file(path, llama_model_default_params());
}

struct llama_context *shim_open(struct llama_model *model, int slots, int threads, bool flash) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = slots;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    return llama_init_from_model(model, params);
}

/* The scores after the last few tokens, or NULL. The cache forgets all from `position` on. */
const float *shim_decode(struct llama_context *context, const int32_t *tokens, int count,
                         int position, int scored) {
    llama_memory_seq_rm(llama_get_memory(context), 0, position, -1);
    struct llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = tokens[i];
        batch.pos[i] = position + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = i >= count - scored;
    }
    int failed = llama_decode(context, batch);
    llama_batch_free(batch);
    return failed ? NULL : llama_get_logits(context);
}
