import type pg from 'pg';

/**
 * Sends statements without waiting for their answers. There is one Sync, at the end, so the server skips whatever follows
 * an error. pg's own pipeline mode puts one after each statement, and would carry on.
 */
export function sendPipeline(client: pg.Client, statements: readonly string[], onDone: () => void): Promise<void> {
  return new Promise((resolve, reject) => {
    client.query({
      submit(connection: pg.Connection): void {
        connection.stream.cork();
        for (const text of statements) {
          connection.parse({ name: '', text, types: [] }, true);
          connection.bind({}, true);
          connection.execute({}, true);
          connection.flush();
        }
        connection.sync();
        connection.stream.uncork();
      },
      handleDataRow: () => undefined,
      handleCommandComplete: onDone,
      handleEmptyQuery: onDone,
      handleError: reject,
      handleReadyForQuery: () => resolve(),
    });
  });
}
