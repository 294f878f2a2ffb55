"""Small refactors, written by a model. Each check fails on the code as it is, and passes once the task is done."""

from dataclasses import dataclass
from textwrap import dedent


@dataclass(frozen=True)
class Task:
    target: str  # FILE::NAME
    instruction: str
    code: str
    check: str  # runs after the code, in one file with it

    @property
    def file_name(self) -> str:
        return self.target.partition("::")[0]

    @property
    def text(self) -> str:
        return dedent(self.code).strip() + "\n"


# For checks that look at the form of the result as well as at what it does.
PYTHON_PRELUDE = """
import ast as _ast, inspect as _inspect, textwrap as _textwrap
def has(function, kind):
    tree = _ast.parse(_textwrap.dedent(_inspect.getsource(function)))
    return any(type(node).__name__ == kind for node in _ast.walk(tree))
def raises(kind, function, *arguments):
    try:
        function(*arguments)
    except kind:
        return True
    except Exception:
        pass
    return False
"""

TASKS = (
    Task(
        "hints.py::add",
        "Add type hints. All values are int.",
        """
        def add(a, b):
            return a + b
        """,
        "assert add.__annotations__ == {'a': int, 'b': int, 'return': int} and add(2, 3) == 5",
    ),
    Task(
        "docstring.py::is_even",
        "Add a docstring.",
        """
        def is_even(number):
            return number % 2 == 0
        """,
        "assert is_even.__doc__ and is_even(4) and not is_even(3)",
    ),
    Task(
        "rename.py::calc",
        "Rename the function to rectangle_area.",
        """
        def calc(width, height):
            return width * height
        """,
        "assert rectangle_area(2, 5) == 10 and 'calc' not in globals()",
    ),
    Task(
        "parameter.py::double",
        "Rename the parameter x to value.",
        """
        def double(x):
            return x * 2
        """,
        "assert double(value=4) == 8",
    ),
    Task(
        "comprehension.py::squares",
        "Use a list comprehension.",
        """
        def squares(numbers):
            result = []
            for n in numbers:
                result.append(n * n)
            return result
        """,
        "assert has(squares, 'ListComp') and squares([1, 2, 3]) == [1, 4, 9]",
    ),
    Task(
        "builtin.py::total",
        "Replace the loop with the built-in sum.",
        """
        TAX = 0.2


        def with_tax(price):
            return price * (1 + TAX)


        def total(prices):
            result = 0
            for price in prices:
                result += price
            return result
        """,
        "assert not has(total, 'For') and total([1, 2, 4]) == 7 and total([]) == 0",
    ),
    Task(
        "fstring.py::greet",
        "Use an f-string.",
        """
        def greet(name):
            return "Hello, " + name + "!"
        """,
        "assert has(greet, 'JoinedStr') and greet('Bo') == 'Hello, Bo!'",
    ),
    Task(
        "guard.py::divide",
        "Raise ValueError if b is zero.",
        """
        def divide(a, b):
            return a / b
        """,
        "assert raises(ValueError, divide, 1, 0) and divide(6, 3) == 2",
    ),
    Task(
        "empty.py::mean",
        "Return 0 if the list is empty.",
        """
        import statistics


        def middle(values):
            return statistics.median(values)


        def mean(values):
            return sum(values) / len(values)
        """,
        "assert mean([]) == 0 and mean([1, 3]) == 2",
    ),
    Task(
        "default.py::power",
        "Give exponent a default value of 2.",
        """
        def power(base, exponent):
            return base ** exponent
        """,
        "assert power(3) == 9 and power(2, 3) == 8",
    ),
    Task(
        "imports.py::distance",
        "Use math.sqrt instead of ** 0.5.",
        """
        def distance(x, y):
            return (x * x + y * y) ** 0.5
        """,
        "assert 'sqrt' in distance.__code__.co_names and distance(3, 4) == 5",
    ),
    Task(
        "iterative.py::factorial",
        "Use a loop instead of recursion.",
        """
        def factorial(n):
            if n <= 1:
                return 1
            return n * factorial(n - 1)
        """,
        "assert factorial(5) == 120 and factorial(0) == 1 and factorial(3000) > 0",
    ),
    Task(
        "boolean.py::is_adult",
        "Simplify this to a single return statement.",
        """
        def is_adult(age):
            if age >= 18:
                return True
            else:
                return False
        """,
        "assert not has(is_adult, 'If') and is_adult(18) is True and is_adult(17) is False",
    ),
    Task(
        "manager.py::read",
        "Open the file in a with statement.",
        """
        def read(path):
            file = open(path)
            text = file.read()
            file.close()
            return text
        """,
        "assert has(read, 'With') and 'def read' in read(__file__)",
    ),
    Task(
        "account.py::Account.withdraw",
        "Raise ValueError if the amount is larger than the balance.",
        """
        class Account:
            def __init__(self, balance):
                self.balance = balance

            def deposit(self, amount):
                self.balance += amount

            def withdraw(self, amount):
                self.balance -= amount
        """,
        "a = Account(5); a.withdraw(2); assert raises(ValueError, a.withdraw, 4) and a.balance == 3",
    ),
    Task(
        "stack.py::Stack",
        "Add a __len__ method.",
        """
        class Stack:
            def __init__(self):
                self.items = []

            def push(self, item):
                self.items.append(item)
        """,
        "s = Stack(); s.push(1); s.push(2); assert len(s) == 2",
    ),
    Task(
        "template.js::label",
        "Use a template literal.",
        """
        function label(name, count) {
          return name + ": " + count;
        }
        """,
        "assert(label('a', 2) === 'a: 2' && label.toString().includes('${'));",
    ),
    Task(
        "mapping.js::doubled",
        "Use map instead of the loop.",
        """
        function doubled(numbers) {
          const result = [];
          for (let i = 0; i < numbers.length; i++) {
            result.push(numbers[i] * 2);
          }
          return result;
        }
        """,
        "assert.deepEqual(doubled([1, 2]), [2, 4]); assert(doubled.toString().includes('.map('));",
    ),
    Task(
        "counter.js::Counter.add",
        "Also return the new count.",
        """
        class Counter {
          constructor() {
            this.count = 0;
          }

          add(step) {
            this.count += step;
          }
        }
        """,
        "const c = new Counter(); c.add(2); assert(c.add(3) === 5);",
    ),
    Task(
        "length.c::length",
        "Return 0 if text is NULL.",
        """
        #include <stddef.h>

        int length(const char *text) {
            int count = 0;
            while (text[count]) count++;
            return count;
        }
        """,
        'int main(void) { return length(NULL) != 0 || length("abc") != 3; }',
    ),
)
