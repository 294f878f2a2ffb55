(import_statement) @import

; `const fs = require("fs")`, also with a member or a call after it
([
  (lexical_declaration . (variable_declarator value: [(call_expression) (member_expression) (subscript_expression)] @_value))
  (variable_declaration . (variable_declarator value: [(call_expression) (member_expression) (subscript_expression)] @_value))
] @import
  (#match? @_value "^require\\b"))
