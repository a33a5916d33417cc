// `make web` puts this page in build/web, beside the model and the package.
import { load } from "./rushlight/rushlight.mjs";

const [pad, seen, digit, status, clear] = ["pad", "seen", "digit", "status", "clear"].map((id) =>
  document.getElementById(id),
);
let strokes = [];

function paint(canvas, width, place) {
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(pen, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  pen.beginPath();
  for (const stroke of strokes) {
    pen.moveTo(...place(stroke[0]));
    for (const point of stroke) pen.lineTo(...place(point));
  }
  pen.stroke();
  return pen;
}

// As the training data was made: a digit fills the height of 32 by 32 dots, and a pixel counts the
// ink in 4 by 4 of them.
function toPixels() {
  const [xs, ys] = [0, 1].map((axis) => strokes.flat().map((point) => point[axis]));
  const middle = (list) => (Math.min(...list) + Math.max(...list)) / 2;
  const span = (list) => Math.max(...list) - Math.min(...list) || 1;
  const down = 27 / span(ys);
  const across = Math.min(down, 16 / span(xs));
  const [x0, y0] = [middle(xs), middle(ys)];
  const place = ([x, y]) => [16 + (x - x0) * across, 16 + (y - y0) * down];
  const dots = paint(new OffscreenCanvas(32, 32), 5.5, place).getImageData(0, 0, 32, 32).data;
  const ink = new Float32Array(64);
  for (let i = 0; i < 32 * 32; i++) ink[8 * (i >> 7) + ((i >> 2) & 7)] += dots[4 * i + 3] / 255;
  return Uint8Array.from(ink, Math.round);
}

function show(pixels, answer, text) {
  const image = new ImageData(8, 8);
  for (const [i, ink] of pixels.entries()) image.data[4 * i + 3] = 16 * ink;
  seen.getContext("2d").putImageData(image, 0, 0);
  digit.textContent = answer;
  status.textContent = text;
}

function startOver() {
  strokes = [];
  paint(pad, 0, null);
  show([], "?", "Ready");
}

async function extend(program, event) {
  strokes.at(-1).push([event.offsetX, event.offsetY]);
  paint(pad, 16, (point) => point);
  const pixels = toPixels();
  const [best, confidence] = await program.run([{ data: pixels, shape: [1, 8, 8] }]);
  show(pixels, best.data[0], `${Math.round(100 * confidence.data[0])}% sure`);
}

try {
  const program = await load("digits.rush", { threads: 1 });
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    strokes.push([]);
    extend(program, event);
  };
  pad.onpointermove = (event) => pad.hasPointerCapture(event.pointerId) && extend(program, event);
  clear.onclick = startOver;
  startOver();
} catch (error) {
  status.textContent = error.message;
}
