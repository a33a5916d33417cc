/* The second step of layout, for devices without strides. See rush_host.arrange. */
#pragma once

#include "ir/graph.h"

typedef rush_order Order;

void arrange_graph(const Graph *graph, Order *orders);
bool operand_order(const Node *node, size_t input, const Order *orders, Order *order);
