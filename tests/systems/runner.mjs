// tests/backends/cpu/isa/runner.c for the JavaScript package, whose path is its first argument.
import fs from "node:fs";
import v8 from "node:v8";

const relaxedSimd = process.argv[3] === "relaxed";
if (relaxedSimd && process.versions.node.startsWith("20.")) {
  v8.setFlagsFromString("--experimental-wasm-relaxed-simd");
}
const { load, RushlightError } = await import(process.argv[2]);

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
const customOps = {
  "golden::twice": ([x], [y]) => y.data.set(x.data.map((element) => 2 * element)),
};

function read(array) {
  const bytes = new Uint8Array(array.buffer);
  for (let done = 0, count; done < bytes.length; done += count) {
    count = fs.readSync(0, bytes, done, bytes.length - done);
    if (!count) process.exit(0);
  }
  return array;
}
const readNumber = () => Number(read(new BigInt64Array(1))[0]);
const readText = () => new TextDecoder().decode(read(new Uint8Array(readNumber())));

function readTensor({ dtype }) {
  const shape = Array.from({ length: readNumber() }, readNumber);
  const count = shape.reduce((a, b) => a * b, dtype.startsWith("complex") ? 2 : 1);
  return { data: read(new ARRAYS[dtype](count)), shape };
}

// Starting a worker makes Node stop waiting for a full pipe.
function write(array) {
  for (let done = 0; done < array.byteLength; ) {
    try {
      done += fs.writeSync(1, array, done);
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
    }
  }
}
const writeNumbers = (...numbers) => write(BigInt64Array.from(numbers, BigInt));

function writeTensor({ data, shape }) {
  writeNumbers(shape.length, ...shape);
  write(data);
}

writeNumbers(0);
for (let program, loaded; ; ) {
  const [path, threads, method] = [readText(), readNumber(), readText()];
  if (path !== loaded) {
    program?.close();
    program = await load(path, { threads, relaxedSimd, customOps });
    if (program.relaxedSimd !== relaxedSimd) throw new Error("this Node lacks relaxed SIMD");
    loaded = path;
  }
  const inputs = program.methods[method].inputs.map(readTensor);
  for (const info of program.state) program.writeState(info.name, readTensor(info));
  try {
    const outputs = await program.run(inputs, method);
    writeNumbers(0);
    for (const tensor of [...outputs, ...inputs]) writeTensor(tensor);
  } catch (error) {
    if (!(error instanceof RushlightError)) throw error;
    const message = Buffer.from(error.message);
    writeNumbers(message.length);
    write(message);
  }
  for (const { name } of program.state) writeTensor(program.readState(name));
}
