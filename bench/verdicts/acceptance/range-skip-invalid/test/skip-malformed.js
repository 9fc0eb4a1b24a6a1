var assert = require('assert')
var parseRange = require('..')

function gives (title, rows, options) {
  describe(title, function () {
    rows.forEach(function (row) {
      it(JSON.stringify(row[0]), function () {
        var got = parseRange(1000, 'bytes=' + row[0], options)
        if (typeof row[1] === 'number') return assert.strictEqual(got, row[1])
        assert.ok(Array.isArray(got), 'expected ranges, got ' + got)
        assert.strictEqual(got.type, 'bytes')
        assert.deepEqual(got.map(function (r) { return [r.start, r.end] }), row[1])
      })
    })
  })
}

function all (lists, result) {
  return lists.map(function (list) { return [list, result] })
}

gives('malformed entries are skipped', [
  ['100-200,x-', [[100, 200]]],
  ['x-,0-9', [[0, 9]]],
  ['50-59,1-y,0-9', [[50, 59], [0, 9]]],
  ['0-9,77', [[0, 9]]],
  ['junk,990-', [[990, 999]]],
  ['-,-5', [[995, 999]]],
  ['1-2-3,0-0', [[0, 0]]],
  ['1a-5, 0-9 ,-z', [[0, 9]]],
  ['0-9,', [[0, 9]]],
  [',0-9,,20-29', [[0, 9], [20, 29]]],
  ['2000-,x,999-5000', [[999, 999]]]
])
gives('malformed entries are skipped when combining', [
  ['0-9,x-,10-19', [[0, 19]]],
  ['junk,50-60,0-5,55-70', [[50, 70], [0, 5]]]
], { combine: true })
gives('-1 when some are well-formed but none is satisfiable', all([
  '1000-,x-', 'x-,1000-1100', 'junk,2000-3000,-', '5000-6000,7', '-0,a-b', '1000-,'
], -1))

gives('guard: -2 when no range is well-formed', all([
  'x-', 'x-,y-', '', ',', '-', '-,-', '100', 'junk,1-2-3', '1a-5,5-1a', '2000-x', 'x-2000'
], -2))
gives('guard: well-formed headers are read as before', [
  ['0-9, 20-29', [[0, 9], [20, 29]]],
  ['1000-,0-9', [[0, 9]]],
  ['1000-', -1],
  ['1000-1100,2000-', -1],
  ['50-20', -1]
])
describe('guard: a header without a unit', function () {
  it('is malformed', function () {
    assert.strictEqual(parseRange(1000, '0-9,20-29'), -2)
  })
})
