// Prints the official gRPC schema, which the SDK ships, as protobuf.js's JSON.
'use strict';

const protobuf = require('protobufjs');

const root = new protobuf.Root();
root.resolvePath = (_, name) => (name.startsWith('google/') ? name : `${process.argv[2]}/${name}`);
root.loadSync('apache/rocketmq/v2/service.proto', { keepCase: true });
console.log(JSON.stringify(root.lookup('apache.rocketmq.v2').toJSON().nested));
