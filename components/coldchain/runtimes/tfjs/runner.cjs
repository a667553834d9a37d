// node runner.cjs MODEL_JSON OUTPUTS_JSON: load a graph model, then answer each request on standard input.
// __init__.py describes the messages.
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs-core");
const { loadGraphModel } = require("@tensorflow/tfjs-converter");
require("@tensorflow/tfjs-backend-cpu");

console.log = console.warn = () => {}; // standard output carries the answers

const arrayBuffer = (parts) => new Uint8Array(Buffer.concat(parts)).buffer;

async function load(file) {
  const json = JSON.parse(fs.readFileSync(file));
  const artifacts = await tf.io.getModelArtifactsForJSON(json, async (groups) => [
    groups.flatMap((group) => group.weights),
    groups.flatMap((group) => group.paths).map((name) => arrayBuffer([fs.readFileSync(path.join(path.dirname(file), name))])),
  ]);
  return loadGraphModel({ load: async () => artifacts });
}

async function* requests() {
  let chunks = [];
  let length = 0;
  let header = null;
  for await (const chunk of process.stdin) {
    chunks.push(chunk);
    length += chunk.length;
    if (!header && chunk.includes("\n")) {
      const all = Buffer.concat(chunks);
      const end = all.indexOf("\n");
      header = JSON.parse(all.subarray(0, end));
      [chunks, length] = [[all.subarray(end + 1)], all.length - end - 1];
    }
    if (header && length >= header.bytes) {
      yield { ...header, data: arrayBuffer(chunks) };
      [chunks, length, header] = [[], 0, null];
    }
  }
}

// A cast that loses nothing keeps its input's typed array, whose bytes are not those of the new type.
const ARRAYS = { float32: Float32Array, int32: Int32Array };
const stored = (x) => (x.dtype in ARRAYS ? tf.tensor(ARRAYS[x.dtype].from(x.dataSync()), x.shape, x.dtype) : x);

async function run(graph, names, { specs, data }, backend) {
  if (backend === "wasm") require("@tensorflow/tfjs-backend-wasm");
  if (!(await tf.setBackend(backend))) throw new Error(`the ${backend} back end did not start`);
  tf.engine().startScope();
  try {
    const outputs = [await graph.executeAsync(tf.io.decodeWeights(data, specs), names)].flat();
    const encoded = await Promise.all(outputs.map((x, i) => tf.io.encodeWeights([{ name: names[i], tensor: stored(x) }])));
    return encoded.map((item) => ({ spec: { ...item.specs[0], bytes: item.data.byteLength }, data: Buffer.from(item.data) }));
  } finally {
    tf.engine().endScope();
  }
}

function answer(header, parts = []) {
  process.stdout.write(Buffer.concat([Buffer.from(JSON.stringify(header) + "\n"), ...parts]));
}

async function main(file, outputs) {
  tf.enableProdMode();
  const [names, graph] = [JSON.parse(outputs), await load(file)];
  let hasWasm = true; // it may not be installed, and it lacks some kernels
  answer({ specs: [] });
  for await (const request of requests()) {
    try {
      const backend = request.wasm && hasWasm ? "wasm" : "cpu";
      const results = await run(graph, names, request, backend).catch((error) => {
        if (backend === "cpu") throw error;
        hasWasm = false;
        return run(graph, names, request, "cpu");
      });
      answer({ specs: results.map((item) => item.spec) }, results.map((item) => item.data));
    } catch (error) {
      answer({ error: String(error) });
    }
  }
}

main(...process.argv.slice(2)).catch((error) => answer({ error: String(error) }));
