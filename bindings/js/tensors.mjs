// Between JavaScript's arrays and the structs of rushlight.h, as 32-bit WebAssembly lays them out.
import { RushlightError } from "./instance.mjs";

/** @typedef {import("./instance.mjs").Instance} Instance */
/** @typedef {import("./rushlight.d.mts").Dtype} Dtype */
/** @typedef {import("./rushlight.d.mts").Input} Input */
/** @typedef {import("./rushlight.d.mts").Tensor} Tensor */
/** @typedef {import("./rushlight.d.mts").TensorInfo} TensorInfo */

/** In the order of rush_dtype, from 1. @type {Record<Dtype, any>} */
const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  complex64: Float32Array,
  complex128: Float64Array,
};
const DTYPES = /** @type {Dtype[]} */ (Object.keys(ARRAYS));
/** Arrays whose bytes are as good. @type {Record<string, string>} */
const ALIKE = { uint8: "Uint8ClampedArray", float16: "Float16Array" };

const MAX_RANK = 12;
export const TENSOR = { data: 4, dtype: 16, rank: 20, shape: 24, bytes: 120 };
const INFO = { name: 4, dtype: 8, rank: 12, minShape: 16, maxShape: 112, written: 208 };

/** @param {DataView} view @param {number} offset @param {number} rank */
function readShape(view, offset, rank) {
  return Array.from({ length: rank }, (_, axis) => {
    const size = Number(view.getBigInt64(offset + 8 * axis, true));
    return size > Number.MAX_SAFE_INTEGER ? Infinity : size;
  });
}

/** @param {Instance} instance @param {number} address @returns {TensorInfo} */
export function readInfo(instance, address) {
  const view = instance.view(address);
  const rank = view.getInt32(INFO.rank, true);
  return {
    name: instance.text(view.getUint32(INFO.name, true)),
    dtype: DTYPES[view.getInt32(INFO.dtype, true) - 1],
    minShape: readShape(view, INFO.minShape, rank),
    maxShape: readShape(view, INFO.maxShape, rank),
    written: view.getUint8(INFO.written) !== 0,
  };
}

/** @param {readonly number[]} shape @param {Dtype} dtype */
function numbersIn(shape, dtype) {
  return shape.reduce((count, size) => count * size, dtype.startsWith("complex") ? 2 : 1);
}

/** Its data is the module's own memory. @param {Instance} instance @param {number} address @returns {Tensor} */
export function viewTensor(instance, address) {
  const view = instance.view(address);
  const dtype = DTYPES[view.getInt32(TENSOR.dtype, true) - 1];
  const shape = readShape(view, TENSOR.shape, view.getInt32(TENSOR.rank, true));
  const count = numbersIn(shape, dtype);
  const first = count && view.getUint32(TENSOR.data, true);
  return { data: new ARRAYS[dtype](view.buffer, first, count), shape, dtype };
}

/** @param {Instance} instance @param {number} address @returns {Tensor} */
export function copyTensor(instance, address) {
  const tensor = viewTensor(instance, address);
  return { ...tensor, data: tensor.data.slice() };
}

/** @param {ArrayBufferView} array */
export function bytesOf(array) {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** @param {readonly unknown[]} list @param {Dtype} dtype @param {(why: string) => Error} wrong */
function convert(list, dtype, wrong) {
  const array = new ARRAYS[dtype](list.length);
  const isWhole = !/float|complex/.test(dtype);
  for (let i = 0; i < list.length; i++) {
    const item = list[i];
    if (typeof item !== "number" && typeof item !== "bigint" && typeof item !== "boolean") {
      throw wrong(`element ${i} is no number; the data is one flat list`);
    }
    const number = Number(item);
    array[i] = dtype !== "int64" ? number : Number.isInteger(number) ? BigInt(item) : 0n;
    if (isWhole && Number(array[i]) !== number)
      throw wrong(`element ${i}, ${item}, is no ${dtype}`);
  }
  return array;
}

/** @param {Input} input @param {TensorInfo} info @param {string} role @returns {Uint8Array} */
function bytesFor(input, { name, dtype, written }, role) {
  const wrong = (/** @type {string} */ why) =>
    new RushlightError("invalid-argument", `${role} \`${name}\`: ${why}`);
  const { data, shape } = input ?? {};
  const isSize = (/** @type {number} */ size) => Number.isSafeInteger(size) && size >= 0;
  if (!data || !Array.isArray(shape) || shape.length > MAX_RANK) {
    throw wrong("expected {data, shape}, where the shape is a list of sizes");
  }
  for (const size of shape) {
    if (!isSize(size))
      throw wrong(`a size must be a whole number of 0 or more, not the ${typeof size} ${size}`);
  }
  const kind = Object.prototype.toString.call(data).slice("[object ".length, -1);
  const converts = Array.isArray(data) && !written && !dtype.endsWith("float16");
  if (!converts && kind !== ARRAYS[dtype].name && kind !== ALIKE[dtype]) {
    const why = written ? ", since the model writes to it" : "";
    throw wrong(`expected ${dtype} in a ${ARRAYS[dtype].name}${why}, but got ${kind}`);
  }
  if (converts && Array.isArray(data[0])) throw wrong("the data must be one flat list");
  const count = numbersIn(shape, dtype);
  if (data.length !== count) {
    throw wrong(`the shape [${shape.join(", ")}] needs ${count} numbers, but got ${data.length}`);
  }
  const bytes = bytesOf(converts ? convert(data, dtype, wrong) : data);
  if (dtype === "bool" && bytes.some((byte) => byte > 1)) throw wrong("a bool must be 0 or 1");
  return bytes;
}

/** A borrowed list of tensors with nothing in them. @param {Instance} instance @param {number} count */
export function emptyTensors(instance, count) {
  const list = new Uint32Array((count * TENSOR.bytes) / 4);
  for (let i = 0; i < list.length; i += TENSOR.bytes / 4) list[i] = TENSOR.bytes;
  return instance.borrow(bytesOf(list));
}

/** @param {Instance} instance @param {readonly Input[]} inputs @param {TensorInfo[]} infos @param {string} role */
export function borrowTensors(instance, inputs, infos, role) {
  const list = emptyTensors(instance, infos.length);
  infos.forEach((info, i) => {
    const data = instance.borrow(bytesFor(inputs[i], info, role));
    const view = instance.view(list + i * TENSOR.bytes);
    view.setUint32(TENSOR.data, data, true);
    view.setInt32(TENSOR.dtype, DTYPES.indexOf(info.dtype) + 1, true);
    view.setInt32(TENSOR.rank, inputs[i].shape.length, true);
    for (const [axis, size] of inputs[i].shape.entries()) {
      view.setBigInt64(TENSOR.shape + 8 * axis, BigInt(size), true);
    }
  });
  return list;
}
