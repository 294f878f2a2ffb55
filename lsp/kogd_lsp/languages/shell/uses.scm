; What leads from a name to its definition. use_rules.py explains the captures.

(function_definition name: (_) @function.name) @function
(command argument: (word) @reflective)
