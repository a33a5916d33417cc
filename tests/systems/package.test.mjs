// The package, as its user sees it. test_javascript.py puts the models in the working folder.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { load, RushlightError } from "rushlight";

const pixels = { data: fs.readFileSync("digits.npy").subarray(-640), shape: [10, 8, 8] };
const bytes = fs.readFileSync("digits.rush");

async function assertReadsDigits(program, inputs = [pixels]) {
  const [digit] = await program.run(inputs);
  assert.deepEqual([digit.name, digit.dtype, digit.shape], ["digit", "int64", [10]]);
  assert.deepEqual(Array.from(digit.data, Number), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
}

function assertFails(promise, code, words) {
  return assert.rejects(promise, (error) => {
    assert.ok(error instanceof RushlightError, error);
    assert.equal(error.code, code, error.message);
    assert.match(error.message, words);
    return true;
  });
}

test("a model comes from anywhere", async () => {
  const copy = Uint8Array.from(bytes).buffer;
  const url = pathToFileURL("digits.rush");
  for (const source of [
    "digits.rush",
    url,
    url.href,
    bytes,
    copy,
    new Blob([bytes]),
    new Response(bytes),
  ]) {
    await assertReadsDigits(await load(source));
  }
});

test("inputs go by name too, and a plain list is converted", async () => {
  const program = await load(bytes);
  assert.deepEqual(program.inputs[0].maxShape.slice(1), [8, 8]);
  await assertReadsDigits(program, { pixels: { ...pixels, data: [...pixels.data] } });
});

test("a wrong call says why, and leaves the program usable", async () => {
  const program = await load(bytes);
  const refuses = (inputs, words) => assertFails(program.run(inputs), "invalid-argument", words);
  await refuses([], /expected the inputs \[pixels\]/);
  await refuses(pixels, /but got \{data, shape\}/);
  await refuses([pixels.data], /expected \{data, shape\}/);
  await refuses([{ ...pixels, data: new Float32Array(640) }], /uint8 in a Uint8Array/);
  await refuses([{ ...pixels, shape: [11, 8, 8] }], /needs 704 numbers, but got 640/);
  await refuses([{ ...pixels, shape: [10, 4, 16] }], /input `pixels`/);
  await refuses([{ data: Array(64).fill(256), shape: [1, 8, 8] }], /256, is no uint8/);
  await refuses([{ ...pixels, shape: [10n, 8, 8] }], /not the bigint 10/);
  await refuses([{ data: [[1, 2]], shape: [1, 2] }], /one flat list/);
  await assertFails(load(bytes, { thread: 1 }), "invalid-argument", /`thread` is no option/);
  await assertFails(load(bytes, { threads: "2" }), "invalid-argument", /not the string 2/);
  await assertFails(program.run([pixels], "other"), "invalid-argument", /no method `other`/);
  await assertReadsDigits(program);
  program.close();
  program.close();
  await refuses([pixels], /closed/);
});

test("a bad file says why", async () => {
  await assertFails(load("none.rush"), "system", /none.rush/);
  await assertFails(load(new Response("", { status: 404 })), "system", /404/);
  await assertFails(load("digits.npy"), "invalid-file", /not a .rush file/);
  await assertFails(load(bytes.subarray(0, 5000)), "invalid-file", /cut short/);
  const damaged = Uint8Array.from(bytes);
  damaged[damaged.length - 5000] ^= 1;
  await assertFails(load(damaged), "invalid-file", /damaged/);
});

test("what 32 bits cannot hold is a clear error", async () => {
  await assertFails(load("huge.rush"), "unsupported", /3.0 GiB.*32 bits/);
  await assertFails(load("wide.rush"), "unsupported", /32-bit system's limit/);
  const program = await load("outer.rush");
  const ones = (size) => [{ data: new Float32Array(size).fill(1), shape: [size] }];
  await assert.rejects(program.run(ones(65536)), /32-bit system's limit/);
  await assertFails(program.run(ones(16000)), "out-of-memory", /32 bits/);
  assert.equal((await program.run(ones(3)))[0].data.length, 9);
});

test("threads change no result", async () => {
  const many = { data: Buffer.concat(Array(100).fill(pixels.data)), shape: [1000, 8, 8] };
  const [one, two] = await Promise.all([1, 2].map((threads) => load(bytes, { threads })));
  assert.deepEqual([one.threads, two.threads], [1, 2]);
  assert.deepEqual(await two.run([many]), await one.run([many]));
});

test("a custom operator's failure is the call's", async () => {
  const customOps = { "mylib::swish": () => assert.fail("no beta") };
  const program = await load("swish.rush", { customOps });
  await assert.rejects(
    program.run([{ data: new Float32Array(432), shape: [2, 3, 8, 9] }]),
    /no beta/,
  );
  await assert.rejects(load("swish.rush"), /mylib.swish/);
});
