/* LSTM, GRU and plain recurrent layers. */
#include "import/graph/converter.h"

/* One direction of one layer. */
typedef struct RecurrentLayer {
    Value *input_weight, *hidden_weight, *input_bias, *hidden_bias;
    Value *state[2]; /* h, and an LSTM's c */
    bool reverse;
    Value *projection; /* of an LSTM with proj_size */
} RecurrentLayer;

/* Makes the layer a plain LSTM, whose state is h before its projection. The first h was never
 * projected, so its share goes into the first step's gates. */
static Value *absorb_projection(Builder *b, Value *gates, RecurrentLayer *layer) {
    Value *first = build_linear(b, layer->state[0], layer->hidden_weight, NULL);
    Size rest = size_sub(b, size_of(b, gates, 0), SIZE(1));
    first = build_pad_axis(b, build_unsqueeze(b, first, 0), 0, layer->reverse ? rest : SIZE(0),
                           layer->reverse ? SIZE(0) : rest);
    layer->hidden_weight =
        build_linear(b, layer->hidden_weight, build_transpose(b, layer->projection, 0, 1), NULL);
    layer->state[0] = build_filled(b, layer->state[1], 0);
    return build_add(b, gates, first);
}

/* Gives h at every step of `x`, and leaves the last state in `layer`. */
static Value *run_layer(Call *c, Value *x, RecurrentLayer *layer) {
    Value *gates = build_linear(c->b, x, layer->input_weight, layer->input_bias), *outputs[3] = {0};
    if (layer->projection)
        gates = absorb_projection(c->b, gates, layer);
    build_outputs(
        c->b, &op_recurrent,
        IN(gates, layer->hidden_weight, layer->hidden_bias, layer->state[0], layer->state[1]),
        ATTRS(A_TEXT("kind", c->row->kind), A_INT("reverse", layer->reverse)), outputs,
        layer->state[1] ? 3 : 2);
    for (int i = 0; layer->projection && i < 2; i++)
        outputs[i] = build_linear(c->b, outputs[i], layer->projection, NULL);
    layer->state[0] = outputs[1];
    layer->state[1] = outputs[2];
    return outputs[0];
}

static Value **first_state(Call *c, size_t *parts) {
    Value **state = arg_parts(c, "hx", c->dtype, parts);
    require(c, *parts == 1 || *parts == 2, "`hx` is no hidden state");
    return state;
}

static Value *cell(Call *c) {
    size_t parts;
    Value **state = first_state(c, &parts);
    if (c->b->status)
        return NULL;
    RecurrentLayer layer = {arg_operand(c, "w_ih"),
                            arg_operand(c, "w_hh"),
                            arg_optional(c, "b_ih", c->dtype),
                            arg_optional(c, "b_hh", c->dtype),
                            {state[0], parts == 2 ? state[1] : NULL},
                            .reverse = false};
    run_layer(c, build_unsqueeze(c->b, arg_operand(c, "input"), 0), &layer);
    give(c, 1, layer.state[1]);
    return layer.state[0];
}

static Value *layers(Call *c) {
    Builder *b = c->b;
    size_t parts, weight_count;
    Value **state = first_state(c, &parts),
          **weights = arg_parts(c, "params", c->dtype, &weight_count);
    size_t depth = (size_t)arg_int(c, "num_layers", 1);
    size_t directions = arg_bool(c, "bidirectional", false) ? 2 : 1, count = depth * directions;
    bool biased = arg_bool(c, "has_biases", true), batch_first = arg_bool(c, "batch_first", false);
    size_t plain = biased ? 4 : 2;
    size_t each = plain + (parts == 2 && weight_count != count * plain);
    if (arg_bool(c, "train", false) && arg_real(c, "dropout", 0) != 0 && depth > 1)
        return refuse_training(c, "dropout is live");
    if (!require(c, depth <= weight_count && weight_count == count * each,
                 "`params` does not fit the layers"))
        return NULL;
    Value **last = builder_array(b, 2 * count, sizeof *last);
    if (!last)
        return NULL;

    Value *x = arg_operand(c, "input");
    x = batch_first ? build_transpose(b, x, 0, 1) : x;
    for (size_t i = 0; i < count;) {
        Value *outputs[2];
        for (size_t direction = 0; direction < directions; direction++, i++) {
            Value *const *own = weights + i * each;
            RecurrentLayer layer = {own[0],
                                    own[1],
                                    biased ? own[2] : NULL,
                                    biased ? own[3] : NULL,
                                    .reverse = direction,
                                    each > plain ? own[plain] : NULL};
            for (size_t part = 0; part < parts; part++)
                layer.state[part] = build_pick(b, state[part], 0, SIZE((int64_t)i));
            outputs[direction] = run_layer(c, x, &layer);
            for (size_t part = 0; part < parts; part++)
                last[part * count + i] = build_unsqueeze(b, layer.state[part], 0);
        }
        x = build_concat(b, (Inputs){outputs, directions}, 2);
    }
    for (size_t part = 0; part < parts; part++)
        give(c, 1 + part, build_concat(b, (Inputs){last + part * count, count}, 0));
    return batch_first ? build_transpose(b, x, 0, 1) : x;
}

const Converter recurrent_converters[] = {
    {OPS("aten.lstm.input"), layers, "matmul recurrent", "lstm"},
    {OPS("aten.gru.input"), layers, "matmul recurrent", "gru"},
    {OPS("aten.rnn_tanh.input"), layers, "matmul recurrent", "tanh"},
    {OPS("aten.rnn_relu.input"), layers, "matmul recurrent", "relu"},
    {OPS("aten.lstm_cell.default"), cell, "matmul recurrent", "lstm"},
    {OPS("aten.gru_cell.default"), cell, "matmul recurrent", "gru"},
    {OPS("aten.rnn_tanh_cell.default"), cell, "matmul recurrent", "tanh"},
    {OPS("aten.rnn_relu_cell.default"), cell, "matmul recurrent", "relu"},
    {0},
};
