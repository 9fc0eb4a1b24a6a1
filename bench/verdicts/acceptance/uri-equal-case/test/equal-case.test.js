'use strict'

const test = require('tape')
const { equal } = require('..')

function check (title, expected, pairs) {
  for (const [a, b] of pairs) {
    test(`${title}: ${JSON.stringify(a)} and ${JSON.stringify(b)}`, (t) => {
      t.equal(equal(a, b), expected)
      t.equal(equal(b, a), expected)
      t.end()
    })
  }
}

const site = (parts) => ({ scheme: 'http', host: 'a.test', path: '/', ...parts })

check('the case of the path matters', false, [
  ['http://example.com/Admin', 'http://example.com/admin'],
  ['https://a.test/x/y.PDF', 'https://a.test/x/y.pdf'],
  ['HTTP://A.TEST/X', 'http://a.test/x'],
  ['http://a.test/%41', 'http://a.test/%61'],
  ['ws://a.test/Chat', 'ws://a.test/chat'],
  ['file:///Tmp', 'file:///tmp'],
  ['custom:Thing', 'custom:thing'],
  ['Docs/x', 'docs/x'],
  ['urn:foo:Abc', 'urn:foo:abc']
])
check('the case of the query matters', false, [
  ['http://a.test/?K=v', 'http://a.test/?k=v'],
  ['http://a.test?k=V', 'http://a.test?k=v'],
  ['wss://a.test/x?Q', 'wss://a.test/x?q'],
  ['?Q', '?q']
])
check('the case of the fragment matters', false, [
  ['http://a.test/#Top', 'http://a.test/#top'],
  ['custom://h/p?q#F', 'custom://h/p?q#f'],
  ['#F', '#f']
])
check('the case of the userinfo matters', false, [
  ['http://Ann@a.test/', 'http://ann@a.test/'],
  ['ftp://ann:Pw@a.test/', 'ftp://ann:pw@a.test/'],
  ['//Ann@a.test', '//ann@a.test']
])
check('case matters in component objects', false, [
  [site({ path: '/P' }), site({ path: '/p' })],
  [site({ query: 'Q' }), site({ query: 'q' })],
  [site({ fragment: 'F' }), site({ fragment: 'f' })],
  [site({ userinfo: 'U' }), site({ userinfo: 'u' })],
  [site({ path: '/P' }), 'http://a.test/p'],
  [site({ query: 'q' }), 'http://a.test/?Q']
])

check('guard: scheme and host ignore case in strings', true, [
  ['HTTP://A.Test/Path?Q#F', 'http://a.test/Path?Q#F'],
  ['Custom://Ann@HOST/P', 'custom://Ann@host/P'],
  ['//HOST/P', '//host/P'],
  ['http://[2001:DB8::A]/', 'http://[2001:db8::a]/'],
  ['http://%41.test/', 'http://a.test/'],
  ['custom://%41.test/', 'custom://a.test/']
])
check('guard: scheme and host ignore case in objects', true, [
  [site({ scheme: 'HTTP' }), site({})],
  [site({ host: 'A.TEST', path: '/P' }), site({ path: '/P' })],
  [site({ scheme: 'HTTP', host: 'A.Test', userinfo: 'U' }), 'http://U@a.test/'],
  [{ scheme: 'Custom', host: 'HOST', path: '/P' }, 'custom://host/P'],
  [{ host: 'HOST', path: '/P' }, { host: 'host', path: '/P' }]
])
check('guard: equivalent spellings stay equal', true, [
  ['http://a.test/a%2fb', 'http://a.test/a%2Fb'],
  ['http://a.test/?%c3%a9#%c3%a9', 'http://a.test/?%C3%A9#%C3%A9'],
  [site({ path: '/a%2fb' }), 'http://a.test/a%2Fb'],
  ['http://a.test:80/x/../%41', 'http://a.test/A'],
  ['URN:FOO:Abc', 'urn:foo:Abc'],
  ['urn:uuid:ABCDEF01-2345-4678-9ABC-DEF012345678', 'urn:uuid:abcdef01-2345-4678-9abc-def012345678'],
  ['mailto:ann@A.TEST', 'mailto:ann@a.test']
])
check('guard: different or malformed URIs stay unequal', false, [
  ['http://a.test/', 'http://b.test/'],
  ['mailto:Ann@a.test', 'mailto:ann@a.test'],
  ['http://a.test:99999/', 'http://a.test:99999/']
])

test('guard: equal leaves its arguments alone', (t) => {
  const uri = site({ scheme: 'HTTP', host: 'A.TEST' })
  equal(uri, site({}))
  t.deepEqual(uri, site({ scheme: 'HTTP', host: 'A.TEST' }))
  t.end()
})
