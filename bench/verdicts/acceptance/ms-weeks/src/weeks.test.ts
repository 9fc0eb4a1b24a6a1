import { describe, expect, it } from '@jest/globals';
import { format, ms } from './index';

const DAY = 86400000;
const WEEK = 7 * DAY;
const MONTH = 2629800000;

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

describe('formats from one week up to a month in weeks', () => {
  formats([
    [WEEK, '1w', '1 week'],
    [WEEK + 1, '1w', '1 week'],
    [2 * WEEK, '2w', '2 weeks'],
    [3 * WEEK, '3w', '3 weeks'],
    [30 * DAY, '4w', '4 weeks'],
    [MONTH - 1, '4w', '4 weeks'],
  ]);
});

describe('rounds weeks like the other units', () => {
  formats([
    [1.5 * WEEK - 1, '1w', '1 week'],
    [1.5 * WEEK + 1, '2w', '2 weeks'],
    [17 * DAY, '2w', '2 weeks'],
    [18 * DAY, '3w', '3 weeks'],
    [25 * DAY, '4w', '4 weeks'],
  ]);

  it('rounds half a week up', () => {
    expect(ms(1.5 * WEEK)).toBe('2w');
    expect(ms(1.5 * WEEK, { long: true })).toBe('2 weeks');
  });
});

describe('guard: other durations keep their units', () => {
  formats(
    [
      [DAY, '1d', '1 day'],
      [6 * DAY, '6d', '6 days'],
      [WEEK - 1, '7d', '7 days'],
      [MONTH, '1mo', '1 month'],
      [9 * WEEK, '2mo', '2 months'],
      [12 * MONTH, '1y', '1 year'],
    ],
    'guard ',
  );

  it('guard: weeks are still parsed', () => {
    expect(ms('2w')).toBe(2 * WEEK);
    expect(ms('3 weeks')).toBe(3 * WEEK);
  });
});
