#!/usr/bin/env node
// Compresses in native code, and computes in compiled JavaScript.
const zlib = require('node:zlib');
const busyFor = (ms, work) => {
  for (const start = process.cpuUsage(); process.cpuUsage(start).user < 1000 * ms;) work();
};
function scriptWork() {
  let state = 1;
  for (let i = 0; i < 3e6; i++) state = (Math.imul(state, 1103515245) + i) | 0;
  return state;
}
const text = Buffer.from(Array.from({ length: 1e5 }, (_, i) => i * i).join());
busyFor(300, () => zlib.deflateSync(text));
busyFor(300, scriptWork);
console.log('node_deflate ok');
