/* Vectors and labels. */
#pragma once

#include "job.h"

/* After open_task: a classifier's likeliest labels, for each picture or text that is named. */
Status print_labels(Job *job);
