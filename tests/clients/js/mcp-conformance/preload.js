// Is loaded before the conformance suite, whose servers would otherwise listen on every interface.

import fs from 'node:fs';
import { register } from 'node:module';
import net from 'node:net';

// Passing a host to `listen` would make it bind later, and the suite reads the port at once. Node keeps `_listen2`, which
// does the binding, for wrappers such as this.
const bind = net.Server.prototype._listen2;
if (typeof bind !== 'function') throw new Error('the servers cannot be kept on loopback with this version of Node');
net.Server.prototype._listen2 = function (_address, port, _family, ...rest) {
  bind.call(this, '127.0.0.1', port, 4, ...rest);
  if (this.address()?.address !== '127.0.0.1') throw new Error('a server is not on loopback');
};

if (!fs.globSync) register('./without-glob.js', import.meta.url);
