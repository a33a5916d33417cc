// An instance of the WebAssembly module, with its memory and its workers. Each program has its own,
// since that is the only way to give memory back. src/base/os/web is the other side of this file.

export const IN_NODE = Boolean(/** @type {any} */ (globalThis).process?.versions?.node);

/** The name is computed, so that bundlers leave it alone. @param {string} name */
export function nodeModule(name) {
  const specifier = `node:${name}`;
  return import(/* webpackIgnore: true */ /* @vite-ignore */ specifier);
}

const CODES = ["invalid-argument", "invalid-file", "unsupported", "out-of-memory", "system"];

export class RushlightError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.name = "RushlightError";
    this.code = code;
  }
}

/** The most that one allocation can have. */
const MOST_BYTES = 2 ** 31 - 2 ** 20;

/** @param {number} bytes @param {string} what */
export function checkSize(bytes, what) {
  if (bytes > MOST_BYTES) {
    const size = `${what} has ${(bytes / 2 ** 30).toFixed(1)} GiB`;
    const help = "help: compile the model with --quantize or --precision f16";
    throw new RushlightError(
      "unsupported",
      `${size}, and WebAssembly's 32 bits hold under 2 GiB in one piece\n${help}`,
    );
  }
}

/** @param {string | URL} place @returns {Promise<Uint8Array>} */
export async function readPlace(place) {
  const isRemote = /^(https?|data|blob):/i.test(String(place));
  try {
    if (!IN_NODE || isRemote) return await readResponse(await fetch(place));
    const files = await nodeModule("fs/promises");
    const file = String(place).startsWith("file:") ? new URL(place) : place;
    checkSize((await files.stat(file)).size, String(place));
    return await files.readFile(file);
  } catch (error) {
    if (error instanceof RushlightError) throw error;
    throw new RushlightError(
      "system",
      `cannot read ${place}: ${/** @type {Error} */ (error).message}`,
    );
  }
}

/** @param {Response} response */
export async function readResponse(response) {
  try {
    if (!response.ok) {
      throw new RushlightError(
        "system",
        `cannot read ${response.url || "the response"}: HTTP ${response.status}`,
      );
    }
    checkSize(Number(response.headers.get("content-length")), response.url);
  } catch (error) {
    await response.body?.cancel();
    throw error;
  }
  return new Uint8Array(await response.arrayBuffer());
}

/** Whether the engine takes a function of three vectors with this one instruction. */
function hasInstruction(/** @type {number[]} */ opcode) {
  const vector = 0x7b;
  const body = [0, 0x20, 0, 0x20, 1, 0x20, 2, 0xfd, ...opcode, 0x0b];
  const types = [1, 8, 1, 0x60, 3, vector, vector, vector, 1, vector];
  const code = [10, body.length + 2, 1, body.length, ...body];
  return WebAssembly.validate(
    Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, ...types, 3, 2, 1, 0, ...code),
  );
}

const BITSELECT = [0x52];
const RELAXED_MADD = [0x85, 2];

/** @type {Map<boolean, Promise<WebAssembly.Module>>} */
const modules = new Map();

function compileModule(/** @type {boolean} */ relaxed) {
  let module = modules.get(relaxed);
  if (!module) {
    // Bundlers find a file by this very form.
    const place = relaxed
      ? new URL("./rushlight-relaxed.wasm", import.meta.url)
      : new URL("./rushlight.wasm", import.meta.url);
    module = readPlace(place).then((bytes) => WebAssembly.compile(/** @type {any} */ (bytes)));
    modules.set(relaxed, module);
    module.catch(() => modules.delete(relaxed));
  }
  return module;
}

/** A shared memory reserves its maximum, and a phone may not have so many addresses to give. */
function createMemory() {
  const initial = 64;
  for (let maximum = 65535; ; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared: true });
    } catch (error) {
      if (maximum <= 1024) throw new RushlightError("out-of-memory", `out of memory: ${error}`);
    }
  }
}

/** @param {WebAssembly.Memory} memory @param {Record<string, Function>} own */
export function hostImports(memory, own) {
  const absent = () => {
    throw new Error("a worker was asked for what only its creator has");
  };
  const host = {
    milliseconds: () => performance.now(),
    random: () => crypto.getRandomValues(new BigUint64Array(1))[0],
    cpus: absent,
    start_thread: absent,
    custom_op: absent,
  };
  return { env: { memory }, host: { ...host, ...own } };
}

/** How many threads can run at once. Memory can be shared only within an isolated page. */
export async function availableCpus() {
  if (IN_NODE) return (await nodeModule("os")).availableParallelism();
  return globalThis.crossOriginIsolated ? navigator.hardwareConcurrency || 1 : 1;
}

export class Instance {
  /** @type {any} */
  exports;
  /** @type {{terminate(): unknown}[]} */
  workers = [];
  /** @type {{thread: number, stack: number}[]} */
  #requests = [];
  /** @type {number[]} */
  #borrowed = [];
  memory = createMemory();

  /** @param {WebAssembly.Module} module @param {boolean} relaxed */
  constructor(module, relaxed) {
    this.module = module;
    this.relaxed = relaxed;
  }

  /** @param {boolean} mayRelax @param {number} cpus @param {Function} customOp */
  static async create(mayRelax, cpus, customOp) {
    if (!hasInstruction(BITSELECT)) {
      throw new RushlightError("unsupported", "this engine lacks WebAssembly's SIMD");
    }
    const relaxed = mayRelax && hasInstruction(RELAXED_MADD);
    const instance = new Instance(await compileModule(relaxed), relaxed);
    const imports = hostImports(instance.memory, {
      cpus: () => cpus,
      start_thread: (/** @type {number} */ thread, /** @type {number} */ stack) =>
        instance.#requests.push({ thread, stack }),
      custom_op: customOp,
    });
    instance.exports = (await WebAssembly.instantiate(instance.module, imports)).exports;
    instance.exports._initialize();
    return instance;
  }

  /**
   * Starts the threads that the pool has asked for, and counts those that came. The pool never
   * waits for a thread, so it works without one that the page's policy forbids.
   */
  async startWorkers() {
    const NodeWorker = IN_NODE && (await nodeModule("worker_threads")).Worker;
    const start = (/** @type {object} */ request) =>
      new Promise((resolve, reject) => {
        const worker = NodeWorker
          ? new NodeWorker(new URL("./worker.mjs", import.meta.url), { execArgv: [] })
          : new Worker(new URL("./worker.mjs", import.meta.url), { type: "module" });
        this.workers.push(worker);
        if (NodeWorker) {
          worker.once("message", () => resolve(worker.unref())).on("error", reject);
        } else {
          Object.assign(worker, { onmessage: resolve, onerror: reject, onmessageerror: reject });
        }
        worker.postMessage({ module: this.module, memory: this.memory, ...request });
      });
    const results = await Promise.allSettled(this.#requests.splice(0).map(start));
    return results.filter((result) => result.status === "fulfilled").length;
  }

  // An address comes from the module as a signed number. A view lasts until the memory grows.

  /** @param {number} address @param {number} count */
  bytes(address, count) {
    return new Uint8Array(this.memory.buffer, address >>> 0, count);
  }

  /** @param {number} address */
  view(address) {
    return new DataView(this.memory.buffer, address >>> 0);
  }

  /** @param {number} address @param {number} index */
  word(address, index = 0) {
    return this.view(address).getUint32(4 * index, true);
  }

  /** @param {number} address */
  text(address) {
    let length = 0;
    for (const view = this.view(address); view.getUint8(length); ) length++;
    return new TextDecoder().decode(this.bytes(address, length).slice());
  }

  /** Throws a failure of the C interface. @param {number} status */
  check(status) {
    if (!status) return;
    const code = CODES[this.exports.rush_status_code(status) - 1];
    const message = this.text(this.exports.rush_status_message(status));
    this.exports.rush_status_free(status);
    const limit = code === "out-of-memory" ? "; WebAssembly's 32 bits hold 4 GiB at most" : "";
    throw new RushlightError(code, message + limit);
  }

  /** A copy that lasts as long as the instance. @param {Uint8Array} bytes */
  keep(bytes) {
    checkSize(bytes.length, "a tensor");
    const address = this.exports.allocate(bytes.length) >>> 0;
    if (!address)
      throw new RushlightError("out-of-memory", `out of memory, for ${bytes.length} bytes`);
    this.bytes(address, bytes.length).set(bytes);
    return address;
  }

  /** A copy that lasts until `giveBack`. @param {Uint8Array} bytes */
  borrow(bytes) {
    const address = this.keep(bytes);
    this.#borrowed.push(address);
    return address;
  }

  /** @param {string} text */
  borrowText(text) {
    return this.borrow(new TextEncoder().encode(`${text}\0`));
  }

  giveBack() {
    for (const address of this.#borrowed.splice(0)) this.exports.release(address);
  }
}
