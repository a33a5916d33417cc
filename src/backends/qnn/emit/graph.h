/* From a partition to the ONNX model that Qualcomm's provider compiles. */
#pragma once

#include "types.h"

extern const char *const operator_names[];

bool accept_node(const rush_node *node, const rush_settings *settings, char *reason,
                 size_t capacity);
bool admit_node(const rush_node *node, const rush_settings *settings, char *reason,
                size_t capacity);

/* One of the model's inputs or outputs. */
typedef struct ModelPort {
    const rush_value *value;
    Name name;
    Shape shape;
} ModelPort;

/* An output of one float32, which fails the run if it is too low. See watch.h. */
typedef struct Watch {
    const rush_node *node;
    const char *message;
    float least;
    bool always; /* or only if an input was a blurred mask */
    Name name;
} Watch;

typedef struct Model {
    Text bytes;
    ModelPort
        *ports; /* the graph's inputs, and then its outputs, of which the watches are the last */
    Watch *watches;
    size_t input_count, output_count, watch_count;
} Model;

/* Release the model even if these fail. */
Status model_of_graph(const rush_graph *graph, const rush_settings *settings, Model *model);
Status model_of_node(const rush_graph *graph, rush_node *node, const rush_settings *settings,
                     Model *model);
void model_declare_ports(const Model *model, Onnx *onnx);
void model_release(Model *model);
