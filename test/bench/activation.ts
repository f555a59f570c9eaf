import { buildHostSuite, runSuite } from '../support/host';
import { median } from './measure';

export async function activation(publisher) {
  await buildHostSuite();
  const settings = { 'replicaLens.connections': [{ name: 'source', connection: publisher.uri('postgres') }] };
  const runs = [];
  for (let i = 0; i < 5; i++) runs.push(await runSuite(settings, { HOST_ACTIVATION: '1' }));
  const [ours, peer] = ['ours', 'peer'].map((side) => median(runs.map((run) => run[side])));
  console.log(
    `activation: ${ours.toFixed(0)} ms; the built-in Markdown extension ${peer.toFixed(0)} ms; time ratio ${(ours / peer).toFixed(2)}`,
  );
}
