import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A loopback port that passes bytes to and from a server. It counts round trips, and can go silent. */
export async function startRelay(port, rewrite = (bytes) => bytes) {
  const sockets = new Set<import('node:net').Socket>();
  const relay = {
    port: 0,
    roundTrips: 0,
    silent: false,
    /** Milliseconds that each answer is held back. */
    delay: 0,
    onRequest: undefined,
    route: (uri) => Object.assign(new URL(uri), { port: relay.port }).href,
    get connections() {
      return sockets.size;
    },
    close() {
      for (const socket of sockets) socket.destroy();
      server.close();
    },
  };
  const later = (send) => (relay.delay ? setTimeout(send, relay.delay) : send());
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    let answered = true;
    sockets.add(client);
    client.on('data', (bytes) => {
      answered = false;
      relay.onRequest?.(bytes);
      if (!relay.silent) upstream.write(bytes);
    });
    upstream.on('data', (bytes) => {
      if (!answered) relay.roundTrips++;
      answered = true;
      if (!relay.silent) later(() => client.write(rewrite(bytes)));
    });
    client.on('error', () => undefined).on('close', () => sockets.delete(client) && upstream.destroy());
    upstream.on('error', () => undefined).on('close', () => later(() => client.end()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  relay.port = server.address().port;
  return relay;
}

/** Client programs refuse a newer server. For a build of 19 that has none of its own, 18's are told that the server is 18. */
export async function asVersion18(uri, work) {
  const relay = await startRelay(Number(new URL(uri).port), (bytes) =>
    Buffer.from(bytes.toString('latin1').replace('server_version\x0019', 'server_version\x0018'), 'latin1'),
  );
  return work(relay.route(uri)).finally(() => relay.close());
}
