import { describe, expect, it } from '@jest/globals';
import { parseStrict, type StringValue } from './index';

// Apart from the rest, as this compiles only once StringValue has the units.
const values: StringValue[] = ['2mo', '2 month', '2 months', '2 MONTHS'];

describe('month units are accepted without a cast', () => {
  it.each(values)('%s', (value) => {
    expect(parseStrict(value)).toBe(5259600000);
  });
});
