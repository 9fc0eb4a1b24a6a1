import { assert, describe, it } from 'vitest';
import { parse } from './index';

const read = (rest: string) => ({ ...parse(`attachment; ${rest}`).parameters });
const broken = [
  'report%2',
  '%',
  'a%',
  '%E',
  'a%zz.txt',
  'a%2Gb',
  'a%G2b',
  '%%41',
  '%41%',
  '%E9%2',
  'a%2%41',
  '100%.txt',
  'a%-1b',
  'a%+1b',
  '%0x41',
  '%u00e9',
];

describe('a broken ISO-8859-1 escape leaves the plain filename in use', () => {
  for (const text of broken) {
    const value = `ISO-8859-1''${text}`;
    const expected = { filename: 'plain.pdf', 'filename*': value };
    it(`${text}, plain first`, () => {
      assert.deepEqual(
        read(`filename="plain.pdf"; filename*=${value}`),
        expected,
      );
    });
    it(`${text}, plain last`, () => {
      assert.deepEqual(
        read(`filename*=${value}; filename="plain.pdf"`),
        expected,
      );
    });
  }
});

describe('a broken ISO-8859-1 escape stays under the extended name only', () => {
  for (const name of ['filename*', 'title*']) {
    for (const value of [
      "ISO-8859-1''x%4",
      "iso-8859-1''%A3%xy",
      "Iso-8859-1'en'50%",
    ]) {
      it(`${name}=${value}`, () => {
        assert.deepEqual(read(`${name}=${value}`), { [name]: value });
      });
    }
  }
});

describe('guard: well-formed values are decoded', () => {
  for (const [value, filename] of [
    ["ISO-8859-1''bare.txt", 'bare.txt'],
    ["ISO-8859-1''report%20", 'report '],
    ["ISO-8859-1''%41", 'A'],
    ["ISO-8859-1''%412", 'A2'],
    ["iso-8859-1'fr'caf%e9", 'café'],
    ["ISO-8859-1''%A3%FF", '£ÿ'],
    ["ISO-8859-1''%C3%A9", 'Ã©'],
    ["ISO-8859-1''100%25", '100%'],
    ["ISO-8859-1''%252", '%2'],
    ["ISO-8859-1''%2541", '%41'],
    ["ISO-8859-1''", ''],
    ["UTF-8''%E2%82%AC", '€'],
  ]) {
    it(value, () => {
      assert.deepEqual(read(`filename=plain; filename*=${value}`), {
        filename,
        'filename*': value,
      });
    });
  }
});

describe('guard: a broken UTF-8 escape is not decoded', () => {
  for (const value of ["UTF-8''a%2", "UTF-8''%zz", "UTF-8''%E9"]) {
    it(value, () => {
      assert.deepEqual(read(`filename=plain; filename*=${value}`), {
        filename: 'plain',
        'filename*': value,
      });
    });
  }
});
