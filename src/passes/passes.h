/* The passes. src/compiler/compile.c has their order. */
#pragma once

#include "ir/module.h"
#include "rewrite/rewriter.h"
#include "rewrite/sizes.h"

/* Each of these is one walk of a rule. */

/* Drops views and casts that change nothing, and merges chains of them. */
bool simplify(Rewriter *rewriter, Node *node);
/* Stores constant matrices [N, K], and undoes the flattening that decomposition puts around a
 * matmul. */
bool normalize_matmuls(Rewriter *rewriter, Node *node);
/* Makes a `dequantize` of int8 weights that are cast to floats, or that multiply other integers. */
bool recover_integer_weights(Rewriter *rewriter, Node *node);
/* Makes one `attention` of its decomposed form. */
bool recover_attention(Rewriter *rewriter, Node *node);
/* Has attention read grouped keys and values itself, where the model repeats them first. */
bool share_heads(Rewriter *rewriter, Node *node);
/* Computes what depends on constants alone, unless that would bloat the file. */
bool fold_constants(Rewriter *rewriter, Node *node);
/* Keeps one of each set of nodes, or of constants, that are the same. */
bool merge_twins(Rewriter *rewriter, Node *node);
/* Makes one node of an activation or an RMS normalization that is spelled out. */
bool recover_functions(Rewriter *rewriter, Node *node);
/* Moves a per-channel scale or shift, as batch norm is, into the weights before it. */
bool fold_affine(Rewriter *rewriter, Node *node);
/* Drops the taps of a dilated convolution that only ever meet its padding. */
bool drop_idle_taps(Rewriter *rewriter, Node *node);
/* Computes only the rows that a slice keeps, as when a classifier reads one token. */
bool hoist_slices(Rewriter *rewriter, Node *node);
/* Turns quantize and dequantize with constant parameters into converts to and from typed values. */
bool type_quantization(Rewriter *rewriter, Node *node);
/* Has nodes read and write those typed values themselves. */
bool absorb_conversions(Rewriter *rewriter, Node *node);

/* Who may take which nodes. */
typedef struct Placement {
    const rush_backend **backends; /* in order of preference, ending with reference */
    size_t count;
    size_t named; /* the user asked for this many of them */
    const char *const *exclude;
    bool *exclude_matched; /* for each glob */
    bool no_fallback;
    const Refusal *vetoes; /* of nodes that a backend has been found to get wrong */
    size_t veto_count;
    Module *module;
} Placement;

/* Whether the first backend is one of the two built in, and not standing in for a microcontroller.
 */
static inline bool is_for_cpu(const Placement *placement) {
    const char *name = placement->backends[0]->name;
    return (strcmp(name, "cpu") == 0 || strcmp(name, "reference") == 0) &&
           !(placement->backends[0]->flags & RUSH_INTEGERS_ONLY);
}

/* Whether the first backend takes caches and rotated weights. */
static inline bool takes_language_models(const Placement *placement) {
    return is_for_cpu(placement) || placement->backends[0]->flags & RUSH_LANGUAGE_MODELS;
}

/* Whether it takes narrow weights only as block_matmul has them, in 4 or 8 bits. */
static inline bool takes_only_blocks(const Placement *placement) {
    for (const char *const *op = placement->backends[0]->ops; op && *op; op++)
        if (strcmp(*op, "block_matmul") == 0)
            return !takes_language_models(placement);
    return false;
}

/* Whether a glob names the node, its operator, or a module that it is inside. */
bool glob_matches(const char *glob, const Node *node);

/* Whether the backend at `rank` takes the node; if not, why. */
enum { REASON_BYTES = 256 };
bool placement_accepts(const Placement *placement, size_t rank, const Node *node,
                       char reason[REASON_BYTES]);

/* For a first backend that has no `rfft`: makes a matmul of a short one. The rewriter's `user` is
 * the Placement. */
bool multiply_short_transforms(Rewriter *rewriter, Node *node);
/* For a first backend that has only integers: rounds a clamp's float operand as its result is. The
 * rewriter's `user` is the Placement. */
bool round_before_clamp(Rewriter *rewriter, Node *node);
/* Tries the forms in each backend's pattern table. The rewriter's `user` is the Placement. */
bool apply_patterns(Rewriter *rewriter, Node *node);

/* Moves a linear layer or an embedding whose weights have 4 bits, zero points or blocks onto
 * block_matmul or block_index, if the first backend takes that. The rewriter's `user` is the
 * Placement. */
bool keep_weights_narrow(Rewriter *rewriter, Node *node);

/* For a first backend that has block_matmul and no rotated weights: spells a rotated layer out as
 * that, and the rotation as a matmul. The rewriter's `user` is the Placement. */
bool spell_out_rotations(Rewriter *rewriter, Node *node);

/* Whether the first backend has RUSH_WIDENS_WEIGHTS. If not, the next two do nothing, but for the
 * second with RUSH_NARROWS_FLOATS. The rewriter's `user` is the Placement. */
bool widens_weights(const Placement *placement);
/* Has a 16-bit model compute in float32, with its weights as they are and its roundings spelled
 * out. */
bool widen_activations(Rewriter *rewriter, Node *node);
/* Rounds float32 weights and embeddings to the type that `--precision` names. */
bool narrow_weights(Rewriter *rewriter, Node *node);

/* Stores each state that is a KV cache as one, if the first backend takes those. Fails if the
 * module's `cache_storage` names a type, and there is none. */
Status store_caches(const Placement *placement);

/* These two are for a first backend with memory of its own. The rule leaves the runtime only the
 * counting of the boxes that `nms` keeps; the rewriter's `user` is the Placement. The pass gives
 * each state its own new value, which would otherwise be copied there by a call of its own. */
bool suppress_on_device(Rewriter *rewriter, Node *node);
Status part_final_values(const Placement *placement, Graph *graph);

/* A half-precision or quantized node as it would be in f32; else NULL. Its constants must not be
 * read, so ask a backend about it with the second. */
const Node *wide_form(Rewriter *rewriter, const Node *node);
bool accepts_wide(const Placement *placement, size_t rank, const Node *node, const Node *wide);
/* Whether the partitioner will give a backend that form. The rewriter's `user` is the Placement. */
bool will_be_widened(Rewriter *rewriter, const Node *node);
/* Replaces the node by that form, between casts. */
void widen_node(Rewriter *rewriter, const Node *node);

/* Widens what a better backend takes only in f32, reorders the nodes, and adds partitions and
 * refusals to the module. */
Status partition_graph(const Placement *placement, Graph *graph);

/* Has each partition's backend derive its cache, and choose how its constants are stored. */
Status prepare_backends(const Placement *placement, Graph *graph);
