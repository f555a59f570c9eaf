import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LensError } from '../../src/core/error';
import { CopyFrames } from '../../src/engine/pgoutput/copyFrames';
import { decode, valuesOf } from '../../src/engine/pgoutput/decode';
import { UNCHANGED } from '../../src/engine/pgoutput/messages';

fc.configureGlobal({ seed: 20261225, numRuns: 500 });

const number = (value, bytes) => Buffer.from(value.toString(16).padStart(2 * bytes, '0'), 'hex');
const bytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const value = (each) =>
  each === null ? 'n' : each === UNCHANGED ? 'u' : bytes('t', number(Buffer.byteLength(each), 4), each);
const insert = (values) => bytes('I', number(4_000_000_000, 4), 'N', number(values.length, 2), ...values.map(value));
const rows = fc.array(
  fc.oneof(fc.constant(null), fc.constant(UNCHANGED), fc.constant('\ufeffx'), fc.string({ unit: 'grapheme' })),
);

test('xids and LSNs are unsigned, and times count from 2000', () => {
  expect(decode(bytes('B', number(2n ** 63n + 5n, 8), number(86_400_000_000, 8), number(3_000_000_000, 4)))).toEqual({
    type: 'begin',
    commitLsn: 2n ** 63n + 5n,
    commitTime: Date.UTC(2000, 0, 2),
    xid: 3_000_000_000,
  });
});

test('rows come out whole however the stream is cut', () =>
  fc.assert(
    fc.property(fc.array(rows), fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 }), (all, sizes) => {
      const stream = bytes(
        Buffer.alloc(19),
        ...all.map(insert).map((message) => bytes(number(1, 2), number(message.length, 4), message)),
        number(0xffff, 2),
      );
      const frames = new CopyFrames();
      const messages = [];
      for (let at = 0, i = 0; at < stream.length; i++)
        messages.push(...frames.push(stream.subarray(at, (at += sizes[i % sizes.length]))));
      expect(messages.map((message) => [message.relation, valuesOf(message.new)])).toEqual(
        all.map((row) => [4_000_000_000, row]),
      );
    }),
  ));

test('a message that is cut short is an error', () =>
  fc.assert(
    fc.property(
      rows.map(insert),
      fc.nat(),
      (message, at) => void expect(() => decode(message, 0, at % message.length)).toThrow('malformed'),
    ),
  ));

test('any bytes give a message or a clear error', () =>
  fc.assert(
    fc.property(fc.constantFrom(...'BCIUDRYOTMx'), fc.uint8Array({ maxLength: 40 }), (tag, rest) => {
      try {
        expect(decode(bytes(tag, rest)).type).toBeTypeOf('string');
      } catch (error) {
        expect(error).toBeInstanceOf(LensError);
      }
    }),
  ));
