'use strict'

const test = require('tape')
const { equal, normalize, parse, serialize } = require('..')

const MALFORMED = [
  'urn:foo', 'urn:', 'URN:Foo', 'urn:foo:', 'urn::x', 'urn:-a:b', 'urn:a_b:c',
  'urn:foo:a b', 'urn:foo?q#f', 'urn:uuid:', 'urn:%66oo', `urn:${'a'.repeat(33)}:b`
]

// A throw fails its own case, and does not stop the run.
function check (name, run, expected) {
  test(name, (t) => {
    try {
      t.equal(run(), expected)
    } catch (error) {
      t.fail(`threw: ${error.message}`)
    }
    t.end()
  })
}

for (const urn of MALFORMED) {
  check(`normalize returns a malformed URN unchanged: ${urn}`, () => normalize(urn), urn)
  check(`equal is false for a malformed URN first: ${urn}`, () => equal(urn, 'urn:foo:bar'), false)
  check(`equal is false for a malformed URN second: ${urn}`, () => equal('http://a.test/', urn), false)
  check(`equal is false for a malformed URN and itself: ${urn}`, () => equal(urn, urn), false)
  check(`guard: parse reports an error: ${urn}`, () => Boolean(parse(urn).error), true)
}

check('equal is false for a malformed URN and a component object',
  () => equal('urn:foo', { scheme: 'urn', nid: 'foo', nss: 'bar' }), false)
check('normalize returns a malformed URN unchanged when an option gives the scheme',
  () => normalize('Foo', { scheme: 'urn' }), 'Foo')

for (const [input, output] of [
  ['URN:FOO:Bar', 'urn:foo:Bar'],
  ['URN:a:b', 'urn:a:b'],
  [`urn:${'A'.repeat(32)}:b`, `urn:${'a'.repeat(32)}:b`],
  ['urn:uuid:ABCDEF01-2345-4678-9ABC-DEF012345678', 'urn:uuid:abcdef01-2345-4678-9abc-def012345678'],
  ['HTTP://A.TEST:80/x/../y', 'http://a.test/y']
]) {
  check(`guard: normalize still normalizes ${input}`, () => normalize(input), output)
  check(`guard: equal still matches ${input}`, () => equal(input, output), true)
}

for (const uri of ['HTTP://A.test:99999/', 'urn:foo:%zz']) {
  check(`guard: normalize leaves ${uri}`, () => normalize(uri), uri)
  check(`guard: equal refuses ${uri}`, () => equal(uri, uri), false)
}

check('guard: different URNs are unequal', () => equal('urn:foo:a', 'urn:foo:b'), false)

test('guard: serialize still refuses a URN without a nid', (t) => {
  t.throws(() => serialize({ scheme: 'urn', nss: 'bar' }))
  t.end()
})
