// One thread of a program's pool. It tells its creator once it is about to work.
import { hostImports, IN_NODE, nodeModule } from "./instance.mjs";

/**
 * @param {{module: WebAssembly.Module, memory: WebAssembly.Memory, thread: number, stack: number}} job
 * @param {{postMessage(message: unknown): void}} creator
 */
function work({ module, memory, thread, stack }, creator) {
  const instance = new WebAssembly.Instance(module, hostImports(memory, {}));
  const exports = /** @type {any} */ (instance.exports);
  exports.__stack_pointer.value = stack;
  creator.postMessage("ready");
  exports.run_thread(thread);
}

if (IN_NODE) {
  nodeModule("worker_threads").then(({ parentPort }) =>
    parentPort.once("message", (/** @type {any} */ job) => work(job, parentPort)),
  );
} else {
  self.onmessage = (event) => work(event.data, self);
}
