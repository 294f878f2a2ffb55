; What leads from a name to its definition. use_rules.py explains the captures.

(function_definition name: (_) @function.name) @function
(command argument: (word) @reflective)
((command name: (_) @_name argument: [(raw_string) @reflective.code (string (string_content) @reflective.code)])
  (#any-of? @_name "trap" "eval"))
(variable_name) @variable
((_ (word) @_option (variable_name) @variable.not) (#eq? @_option "-f"))
