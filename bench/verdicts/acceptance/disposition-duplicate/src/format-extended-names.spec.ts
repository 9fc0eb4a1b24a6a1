import { assert, describe, it } from 'vitest';
import { create, format, parse, type FormatOptions } from './index';

type Params = Record<string, string>;
const write = (parameters: Params, options?: FormatOptions) =>
  format({ type: 'attachment', parameters }, options);
const parts = (header: string) => header.split('; ').sort();

function writes(rows: [Params, string[]][]) {
  for (const [parameters, expected] of rows) {
    it(JSON.stringify(parameters), () => {
      assert.deepEqual(
        parts(write(parameters)),
        ['attachment', ...expected].sort(),
      );
    });
  }
}

describe('format(parse(header)) writes an extended parameter once', () => {
  for (const header of [
    "attachment; filename*=UTF-8''%E2%82%AC.pdf",
    "inline; filename*=utf-8'ja'%e6%97%a5.txt",
    "attachment; title*=UTF-8''%F0%9F%9A%80; size=3",
    "attachment; filename*=ISO-8859-1''a%0Ab",
    "attachment; a*=UTF-8''%C4%80; b*=UTF-8''%CE%A9",
  ]) {
    it(header, () => {
      assert.deepEqual(parts(format(parse(header))), parts(header));
    });
  }
});

describe("only the caller's extended form is written", () => {
  const mine = "UTF-8'en'mine";
  writes([
    [{ filename: '€.pdf', 'filename*': mine }, [`filename*=${mine}`]],
    [{ 'filename*': mine, filename: '日.pdf' }, [`filename*=${mine}`]],
    [
      { title: '\u0100', size: '3', 'title*': mine },
      [`title*=${mine}`, 'size=3'],
    ],
    [{ name: 'a\nb', 'name*': mine }, [`name*=${mine}`]],
    [{ a: '€', 'a*': mine, b: 'Ω' }, [`a*=${mine}`, "b*=UTF-8''%CE%A9"]],
  ]);
});

describe('a value that needs encoding is refused under an extended name', () => {
  const rows: Params[] = [
    { 'filename*': '€.pdf' },
    { 'filename*': "UTF-8''日.pdf" },
    { 'filename*': '\u0100' },
    { 'filename*': 'a\r\nb' },
    { 'title*': '🚀' },
    { filename: 'plain.pdf', 'filename*': 'Ω' },
    { filename: '€', 'filename*': '€' },
  ];
  for (const parameters of rows) {
    it(JSON.stringify(parameters), () => {
      assert.throws(() => write(parameters), TypeError);
    });
  }
});

describe('guard: parameters that do not collide are all written', () => {
  const euro = "UTF-8''%E2%82%AC";
  writes([
    [{ filename: '€' }, [`filename*=${euro}`]],
    [{ 'filename*': euro }, [`filename*=${euro}`]],
    [
      { filename: 'EUR', 'filename*': euro },
      ['filename=EUR', `filename*=${euro}`],
    ],
    [
      { 'filename*': euro, filename: 'a b' },
      ['filename="a b"', `filename*=${euro}`],
    ],
    [
      { filename: 'ÿ', 'filename*': euro },
      ['filename="ÿ"', `filename*=${euro}`],
    ],
    [
      { filename: '€', 'title*': euro },
      [`filename*=${euro}`, `title*=${euro}`],
    ],
    [{ 'a*b': '€' }, [`a*b*=${euro}`]],
  ]);
});

describe('guard: nearby behaviour', () => {
  it('create writes the fallback and the extended form', () => {
    assert.equal(
      create('€'),
      `attachment; filename="?"; filename*=UTF-8''%E2%82%AC`,
    );
  });
  it('parse returns both forms', () => {
    assert.deepEqual(
      { ...parse("inline; a*=UTF-8''%CE%A9").parameters },
      { a: 'Ω', 'a*': "UTF-8''%CE%A9" },
    );
  });
  it('multipart writes Unicode as it is', () => {
    assert.equal(
      write({ filename: '€' }, { multipart: true }),
      'attachment; filename="€"',
    );
  });
  it('extended: false refuses Unicode', () => {
    assert.throws(
      () => write({ filename: '€' }, { extended: false }),
      TypeError,
    );
  });
  it("format leaves the caller's object alone", () => {
    const parameters = { a: '€', 'a*': "UTF-8''x" };
    write(parameters);
    assert.deepEqual(parameters, { a: '€', 'a*': "UTF-8''x" });
  });
});
