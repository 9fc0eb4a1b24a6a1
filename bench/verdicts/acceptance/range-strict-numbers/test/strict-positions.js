var assert = require('assert')
var parseRange = require('..')

function refuses (title, lists) {
  describe(title, function () {
    lists.forEach(function (list) {
      it('bytes=' + list, function () {
        assert.strictEqual(parseRange(200, 'bytes=' + list), -2)
      })
    })
  })
}

function gives (title, rows) {
  describe(title, function () {
    rows.forEach(function (row) {
      it(JSON.stringify(row[0]), function () {
        var got = parseRange(200, 'bytes=' + row[0])
        assert.deepEqual(Array.isArray(got)
          ? got.map(function (r) { return [r.start, r.end] })
          : got, row[1])
      })
    })
  })
}

refuses('a position must be digits only', [
  '01a-150', '5-15b', '7x-', '-20px', '+5-10', '5-+10', '-+10', '1.5-10',
  '1-10.0', '1e1-50', '0x10-50', '1 0-50', '10-5 0', '1_0-50', '0-9;', '900z-999'
])
refuses('a range must not have more than one dash', [
  '100-200-300', '0-5-', '-5-10', '-5-', '1-2-3-4', '500-600-700'
])
refuses('a range must have a dash', ['100', '0', '900', ''])
refuses('at least one position must be given', ['-', '--'])
refuses('a malformed range in a list makes the header malformed', [
  '0-10,20a-30', '1b-5,20-30', '0-10,20-30-40', '0-10,-', '0-10,50'
])

gives('spaces are allowed around open and suffix ranges', [
  [' -5', [[195, 199]]],
  ['190- ', [[190, 199]]],
  ['0-1, -5 ', [[0, 1], [195, 199]]],
  ['190- , 0-1', [[190, 199], [0, 1]]]
])

gives('guard: spaces around a range stay allowed', [
  [' 0-10', [[0, 10]]],
  ['0-10  ', [[0, 10]]],
  [' 190-', [[190, 199]]],
  ['-5 ', [[195, 199]]],
  ['0-10 ,  20-30', [[0, 10], [20, 30]]]
])
gives('guard: well-formed ranges are read as before', [
  ['0-0', [[0, 0]]],
  ['001-0150', [[1, 150]]],
  ['0-', [[0, 199]]],
  ['-1', [[199, 199]]],
  ['150-999', [[150, 199]]],
  ['500-600,1-2', [[1, 2]]],
  ['200-', -1],
  ['50-20', -1],
  ['-0', -1]
])
refuses('guard: what was malformed stays so', ['a-5', '5-b', '0-10,x-'])
