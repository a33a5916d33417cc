export type Dtype =
  | "float32"
  | "float64"
  | "float16"
  | "bfloat16"
  | "bool"
  | "int8"
  | "uint8"
  | "int16"
  | "uint16"
  | "int32"
  | "int64"
  | "complex64"
  | "complex128";

/** 16-bit floats are their bits in a Uint16Array, bools are bytes, and complex numbers are pairs. */
export type Elements =
  | Float32Array
  | Float64Array
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | BigInt64Array;

/** In row-major order. A typed array must be the dtype's own; a plain array is converted. */
export interface Input {
  data: Elements | Uint8ClampedArray | readonly (number | bigint | boolean)[];
  shape: readonly number[];
}

/** Its data is a copy, which later calls leave alone. */
export interface Tensor {
  data: Elements;
  shape: number[];
  dtype: Dtype;
}

export interface Output extends Tensor {
  name: string;
}

export interface TensorInfo {
  name: string;
  dtype: Dtype;
  /** Equal on a fixed axis. Infinity stands for no bound. */
  minShape: number[];
  maxShape: number[];
  /** An input that the model changes in place. */
  written: boolean;
}

export interface MethodInfo {
  inputs: TensorInfo[];
  outputs: TensorInfo[];
}

/** Fills in the data of `outputs`, before it returns. */
export type CustomOp = (inputs: Tensor[], outputs: Tensor[]) => void;

/** A string is a URL, or in Node a path unless it begins with a scheme. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView | Blob | Response;

export interface LoadOptions {
  /** By default one for each core, up to 8. A page that is not cross-origin isolated has one. */
  threads?: number;
  /** False keeps to plain SIMD, whose results are the same on every processor. */
  relaxedSimd?: boolean;
  /** By name, as in "mylib::swish". */
  customOps?: Record<string, CustomOp>;
}

export class RushlightError extends Error {
  readonly code: "invalid-argument" | "invalid-file" | "unsupported" | "out-of-memory" | "system";
}

export interface Program {
  /** Those of the method that `run` takes by default. */
  readonly inputs: TensorInfo[];
  readonly outputs: TensorInfo[];
  readonly methods: Record<string, MethodInfo>;
  readonly state: TensorInfo[];
  readonly threads: number;
  readonly relaxedSimd: boolean;

  /** Takes inputs by position or by name, and works on the calling thread until it is done. */
  run(inputs: readonly Input[] | Record<string, Input>, method?: string): Promise<Output[]>;
  readState(name: string): Tensor;
  writeState(name: string, value: Input): void;
  /** Gives all state its first value. */
  reset(): void;
  /** Ends its workers, and lets go of its memory. */
  close(): void;
}

/** Opens a .rush file. */
export function load(source: Source, options?: LoadOptions): Promise<Program>;
