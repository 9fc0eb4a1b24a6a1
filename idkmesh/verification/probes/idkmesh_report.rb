# Makes RSpec, minitest and test-unit report each test as it ends.
#
# Every Ruby that a check starts loads this file, before Bundler. It requires no library, not even json, because a
# loaded gem would conflict with the version that the project's bundle asks for.
module IdkmeshReport
  MESSAGE_CHARACTERS = 3900

  class << self
    # Reports the tests that the block runs. The variable is removed meanwhile, so that a run which a test starts
    # does not write to this report.
    def suite
      return yield unless (folder = ENV.delete("IDKMESH_RUN"))

      begin
        @checkout = File.read("#{folder}/order.json")[/"checkout": "(.*?)"/, 1]
        @events = File.open("#{folder}/events/#{Random.new_seed.to_s(16)}.jsonl", "ab")
        @events.sync = true
        @events.write(%({"begin": true, "whole": true}\n))
        yield.tap { @events.write(%({"end": true}\n)) }
      ensure
        @events = nil
        ENV["IDKMESH_RUN"] = folder
      end
    end

    def test(file, names, outcome, message = "")
      return unless @events

      path = File.expand_path(file.to_s).sub("#{@checkout}/", "")
      fields = { test: [path, *names].join("::"), outcome: outcome, message: message[0, MESSAGE_CHARACTERS] }
      @events.write("{#{fields.map { |key, value| "#{quoted(key)}: #{quoted(value)}" }.join(", ")}}\n")
    end

    # minitest and test-unit run one method of a class for each test.
    def test_method(test, name, outcome, message)
      file = test.respond_to?(name) && test.class.instance_method(name).source_location
      # minitest's `it` numbers its methods, so a new example would rename all later ones.
      test(file ? file.first : "", [test.class.to_s, name.to_s.sub(/\Atest_\d{4}_/, "")], outcome, message)
    end

    def quoted(value)
      text = value.to_s.dup.force_encoding("UTF-8").scrub
      %("#{text.gsub(/["\\\x00-\x1f]/) { |character| format("\\u%04x", character.ord) }}")
    end
  end

  module MinitestSuite
    def run(*)
      IdkmeshReport.suite { super }
    end
  end

  module MinitestTest
    def run(*)
      super.tap do
        outcome = skipped? ? "skipped" : passed? ? "passed" : "failed"
        IdkmeshReport.test_method(self, name, outcome, failures.map(&:message).join("\n"))
      end
    end
  end

  module TestUnitSuite
    def run(*)
      IdkmeshReport.suite { super }
    end
  end

  module TestUnitTest
    def run(result, *)
      known = result.faults.size
      super.tap do
        faults = result.faults.drop(known).reject { |fault| fault.is_a?(::Test::Unit::Notification) }
        failed = faults.any? { |fault| fault.is_a?(::Test::Unit::Failure) || fault.is_a?(::Test::Unit::Error) }
        outcome = failed ? "failed" : faults.empty? ? "passed" : "skipped"
        IdkmeshReport.test_method(self, method_name, outcome, faults.join("\n"))
      end
    end
    ruby2_keywords :run if respond_to?(:ruby2_keywords, true)
  end

  module RSpecSuite
    def run(*)
      IdkmeshReport.suite { super }
    end
  end

  module RSpecReporter
    OUTCOMES = { passed: "passed", failed: "failed", pending: "skipped" }.freeze

    def example_finished(example)
      result = example.execution_result
      # An example without a description is named by its matcher, but only once the matcher has run.
      title = example.metadata[:description_args].empty? ? "example" : example.description
      names = [example.example_group.metadata[:full_description], title]
      IdkmeshReport.test(example.metadata[:rerun_file_path], names, OUTCOMES[result.status], result.exception.to_s)
      super
    end

    def notify_non_example_exception(exception, context)
      IdkmeshReport.test(context[/loading (\S+?)\.?$/, 1] || "spec", [], "unloaded", "#{context}\n#{exception}")
      super
    end
  end

  HOOKS = {
    "Minitest::Test" => lambda do |test|
      test.prepend(MinitestTest)
      ::Minitest.singleton_class.prepend(MinitestSuite)
    end,
    "Test::Unit::TestCase" => ->(test) { test.prepend(TestUnitTest) },
    "Test::Unit::UI::TestRunnerMediator" => ->(mediator) { mediator.prepend(TestUnitSuite) },
    "RSpec::Core::Runner" => ->(runner) { runner.prepend(RSpecSuite) },
    "RSpec::Core::Reporter" => ->(reporter) { reporter.prepend(RSpecReporter) }
  }.freeze

  # Hook each runner's class when its definition ends, since the runner is loaded after this file.
  name_of = Module.instance_method(:name)
  TracePoint.new(:end) { |point| HOOKS[name_of.bind(point.self).call]&.call(point.self) }.enable if ENV["IDKMESH_RUN"]
end
