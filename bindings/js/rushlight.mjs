// Runs .rush files in Node and in browsers. rushlight.d.mts describes the interface.
import {
  availableCpus,
  checkSize,
  Instance,
  RushlightError,
  readPlace,
  readResponse,
} from "./instance.mjs";
import {
  borrowTensors,
  bytesOf,
  copyTensor,
  emptyTensors,
  readInfo,
  TENSOR,
  viewTensor,
} from "./tensors.mjs";

export { RushlightError };

/** @typedef {import("./rushlight.d.mts").CustomOp} CustomOp */
/** @typedef {import("./rushlight.d.mts").Input} Input */
/** @typedef {import("./rushlight.d.mts").MethodInfo} MethodInfo */
/** @typedef {import("./rushlight.d.mts").TensorInfo} TensorInfo */

const USUAL_THREADS = 8;
/** The words of a rush_method_info. */
const METHOD = { name: 1, inputCount: 2, outputCount: 3, inputs: 4, outputs: 5 };

const invalid = (/** @type {string} */ message) => new RushlightError("invalid-argument", message);

function endWorkers(/** @type {Instance["workers"]} */ workers) {
  for (const worker of workers.splice(0)) worker.terminate();
}

/** A worker would otherwise keep the memory of a program that nobody closed. */
const forgotten = new FinalizationRegistry(endWorkers);

/** @param {(index: number) => number} addressOf */
function addressesOf(addressOf) {
  const addresses = [];
  while (addressOf(addresses.length)) addresses.push(addressOf(addresses.length));
  return addresses;
}

/** @param {Instance} instance @param {number} address @returns {[string, MethodInfo]} */
function readMethod(instance, address) {
  const infos = (/** @type {number} */ list, /** @type {number} */ count) =>
    Array.from({ length: instance.word(address, count) }, (_, i) =>
      readInfo(instance, instance.word(instance.word(address, list), i)),
    );
  return [
    instance.text(instance.word(address, METHOD.name)),
    {
      inputs: infos(METHOD.inputs, METHOD.inputCount),
      outputs: infos(METHOD.outputs, METHOD.outputCount),
    },
  ];
}

/** @param {readonly Input[] | Record<string, Input>} inputs @param {TensorInfo[]} infos @returns {readonly Input[]} */
function inOrder(inputs, infos) {
  const names = infos.map((info) => info.name);
  const given = Object.keys(inputs ?? {});
  const fits = given.length === names.length;
  if (Array.isArray(inputs) && fits) return inputs;
  if (fits && given.every((name) => names.includes(name))) {
    return names.map((name) => /** @type {Record<string, Input>} */ (inputs)[name]);
  }
  const got = Array.isArray(inputs) ? `a list of ${inputs.length}` : `{${given.join(", ")}}`;
  throw invalid(
    `expected the inputs [${names.join(", ")}], by position or by name, but got ${got}`,
  );
}

class Program {
  /** @type {Instance | undefined} */
  #instance;
  #context;
  #busy = false;

  /** @param {Instance} instance @param {number} program @param {number} context @param {number} threads */
  constructor(instance, program, context, threads) {
    const { rush_program_method, rush_program_state } = instance.exports;
    this.#instance = instance;
    this.#context = context;
    this.threads = threads;
    this.relaxedSimd = instance.relaxed;
    this.methods = Object.fromEntries(
      addressesOf((i) => rush_program_method(program, i)).map((at) => readMethod(instance, at)),
    );
    this.state = addressesOf((i) => rush_program_state(program, i)).map((at) =>
      readInfo(instance, at),
    );
    forgotten.register(this, instance.workers);
  }

  get inputs() {
    return this.#method()[1].inputs;
  }

  get outputs() {
    return this.#method()[1].outputs;
  }

  /** @param {string} [name] @returns {[string, MethodInfo]} */
  #method(name) {
    const names = Object.keys(this.methods);
    name ??= names.length === 1 ? names[0] : "forward";
    if (!names.includes(name))
      throw invalid(`there is no method \`${name}\`, only ${names.join(", ")}`);
    return [name, this.methods[name]];
  }

  /** @template T @param {(instance: Instance) => T} action */
  #use(action) {
    const instance = this.#instance;
    if (!instance) throw invalid("the program is closed");
    if (this.#busy) throw invalid("the program is already running");
    this.#busy = true;
    try {
      return action(instance);
    } finally {
      this.#busy = false;
      instance.giveBack();
    }
  }

  /** @param {readonly Input[] | Record<string, Input>} given @param {string} [methodName] */
  async run(given, methodName) {
    const [name, method] = this.#method(methodName);
    const inputs = inOrder(given, method.inputs);
    return this.#use((instance) => {
      const from = borrowTensors(instance, inputs, method.inputs, "input");
      const count = method.outputs.length;
      const to = emptyTensors(instance, count);
      const text = instance.borrowText(name);
      instance.check(
        instance.exports.rush_run(this.#context, text, from, inputs.length, to, count),
      );
      for (const [i, info] of method.inputs.entries()) {
        if (!info.written) continue;
        const changed = viewTensor(instance, from + i * TENSOR.bytes).data;
        bytesOf(/** @type {ArrayBufferView} */ (inputs[i].data)).set(bytesOf(changed));
      }
      return method.outputs.map(({ name }, i) => ({
        name,
        ...copyTensor(instance, to + i * TENSOR.bytes),
      }));
    });
  }

  /** @param {string} name */
  readState(name) {
    return this.#use((instance) => {
      const value = emptyTensors(instance, 1);
      instance.check(
        instance.exports.rush_state_read(this.#context, instance.borrowText(name), value),
      );
      return copyTensor(instance, value);
    });
  }

  /** @param {string} name @param {Input} value */
  writeState(name, value) {
    const info = this.state.find((state) => state.name === name);
    if (!info) throw invalid(`there is no state \`${name}\``);
    this.#use((instance) => {
      const tensor = borrowTensors(instance, [value], [info], "state");
      instance.check(
        instance.exports.rush_state_write(this.#context, instance.borrowText(name), tensor),
      );
    });
  }

  reset() {
    this.#use((instance) => instance.check(instance.exports.rush_state_reset(this.#context)));
  }

  close() {
    if (this.#instance) this.#use((instance) => endWorkers(instance.workers));
    this.#instance = undefined;
  }
}

/** @param {import("./rushlight.d.mts").Source} source */
async function readSource(source) {
  if (typeof source === "string" || source instanceof URL) return readPlace(source);
  if (ArrayBuffer.isView(source)) return bytesOf(source);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (source instanceof Response) return readResponse(source);
  if (!(source instanceof Blob))
    throw invalid("load takes a path, a URL, bytes, a Blob or a Response");
  checkSize(source.size, "the model");
  return new Uint8Array(await source.arrayBuffer());
}

/** Gives 0, or the address of what the function threw. @param {Instance} instance @param {CustomOp} op @param {number[]} lists */
function runCustomOp(instance, op, [inputs, inputCount, outputs, outputCount]) {
  const tensors = (/** @type {number} */ list, /** @type {number} */ length) =>
    Array.from({ length }, (_, i) => viewTensor(instance, instance.word(list, i)));
  try {
    const result = /** @type {unknown} */ (
      op(tensors(inputs, inputCount), tensors(outputs, outputCount))
    );
    if (result instanceof Promise) throw new Error("a custom operator cannot be async");
    return 0;
  } catch (error) {
    return instance.borrowText(String(error));
  }
}

/** "mylib::swish" is "mylib.swish.default" in a file. @param {string} name */
function exportedName(name) {
  const dotted = name.replace("::", ".");
  return dotted.split(".").length === 2 ? `${dotted}.default` : dotted;
}

/** @type {typeof import("./rushlight.d.mts").load} */
export async function load(
  source,
  { threads, relaxedSimd = true, customOps = {}, ...others } = {},
) {
  for (const key of Object.keys(others))
    throw invalid(`\`${key}\` is no option: choose from threads, relaxedSimd and customOps`);
  const cpus = await availableCpus();
  threads ??= USUAL_THREADS;
  if (!Number.isInteger(threads) || threads < 1)
    throw invalid(
      `threads must be a whole number of 1 or more, not the ${typeof threads} ${threads}`,
    );
  const ops = Object.values(customOps);
  /** @type {[Uint8Array, Instance]} */
  const [bytes, instance] = await Promise.all([
    readSource(source),
    Instance.create(
      relaxedSimd,
      cpus,
      (/** @type {number} */ index, /** @type {number[]} */ ...lists) =>
        runCustomOp(instance, ops[index], lists),
    ),
  ]);
  checkSize(bytes.length, "the model");
  const { exports } = instance;
  const words = (/** @type {number[]} */ list) => instance.keep(bytesOf(Uint32Array.from(list)));
  const names = Object.keys(customOps).map((name) =>
    instance.keep(new TextEncoder().encode(`${exportedName(name)}\0`)),
  );
  const [program, pool, context] = [words([0]), words([0]), words([0])];
  instance.check(
    exports.open_program(instance.keep(bytes), bytes.length, words(names), names.length, program),
  );
  instance.check(exports.rush_pool_create(Math.min(threads, cpus), pool));
  try {
    const started = await instance.startWorkers();
    const options = words([12, 0, instance.word(pool)]);
    instance.check(exports.rush_context_create(instance.word(program), options, context));
    return new Program(instance, instance.word(program), instance.word(context), 1 + started);
  } catch (error) {
    endWorkers(instance.workers);
    throw error;
  }
}
