; `local json = require("json")`, also with a member or a call after it
((variable_declaration
  (assignment_statement
    (expression_list . [(function_call) (dot_index_expression) (bracket_index_expression)] @_value))) @import
  (#match? @_value "^require\\b"))

(function_call name: (identifier) @_name arguments: (arguments . (string content: (_) @module)) (#eq? @_name "require"))
(variable_list (identifier) @bound)
