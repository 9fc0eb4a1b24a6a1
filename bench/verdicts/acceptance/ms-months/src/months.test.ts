import { describe, expect, it } from '@jest/globals';
import { format, ms, parse, parseStrict, type StringValue } from './index';

const DAY = 86400000;
const MONTH = 2629800000;
const YEAR = 12 * MONTH;

function formats(rows: [number, string, string][], prefix = '') {
  for (const [size, short, long] of rows) {
    for (const sign of ['', '-']) {
      const value = sign ? -size : size;
      it(`${prefix}${value} is ${sign}${short}`, () => {
        expect(ms(value)).toBe(sign + short);
        expect(format(value)).toBe(sign + short);
      });
      it(`${prefix}${value} is ${sign}${long}`, () => {
        expect(ms(value, { long: true })).toBe(sign + long);
        expect(format(value, { long: true })).toBe(sign + long);
      });
    }
  }
}

describe('accepts month, months and mo as a twelfth of a year', () => {
  it.each<[string, number]>([
    ['1 month', 1],
    ['1month', 1],
    ['2 months', 2],
    ['12months', 12],
    ['1mo', 1],
    ['7   mo', 7],
    ['1.5mo', 1.5],
    ['.5 month', 0.5],
    ['-3 months', -3],
    ['0mo', 0],
    ['4 MONTHS', 4],
    ['5 Month', 5],
    ['6MO', 6],
  ])('%s', (text, count) => {
    expect(ms(text as StringValue)).toBe(count * MONTH);
    expect(parse(text)).toBe(count * MONTH);
    expect(parseStrict(text as StringValue)).toBe(count * MONTH);
  });
});

describe('formats a month or more in months', () => {
  formats([
    [MONTH, '1mo', '1 month'],
    [MONTH + 1, '1mo', '1 month'],
    [1.5 * MONTH - 1, '1mo', '1 month'],
    [1.5 * MONTH + 1, '2mo', '2 months'],
    [6 * MONTH, '6mo', '6 months'],
    [11 * MONTH, '11mo', '11 months'],
    [YEAR - 1, '12mo', '12 months'],
  ]);
});

describe('formats a year or more in years', () => {
  formats([
    [YEAR, '1y', '1 year'],
    [YEAR + 1, '1y', '1 year'],
    [1.5 * YEAR - 1, '1y', '1 year'],
    [1.5 * YEAR + 1, '2y', '2 years'],
    [250 * YEAR, '250y', '250 years'],
  ]);
});

describe('guard: less than a month is formatted as before', () => {
  formats(
    [
      [MONTH - 1, '30d', '30 days'],
      [30 * DAY, '30d', '30 days'],
      [DAY, '1d', '1 day'],
      [120000, '2m', '2 minutes'],
    ],
    'guard ',
  );
});

describe('guard: other units are read as before', () => {
  it.each<[string, number]>([
    ['1m', 60000],
    ['1M', 60000],
    ['2 mins', 120000],
    ['3ms', 3],
    ['1w', 7 * DAY],
    ['1y', YEAR],
    ['mo', NaN],
    ['1 monthly', NaN],
    ['1 moon', NaN],
  ])('guard %s', (text, expected) => {
    expect(parse(text)).toBe(expected);
  });
});
