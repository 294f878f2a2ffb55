(import_statement) @import

; `const fs = require("fs")`, also with a member or a call after it
([
  (lexical_declaration . (variable_declarator value: [(call_expression) (member_expression) (subscript_expression)] @_value))
  (variable_declaration . (variable_declarator value: [(call_expression) (member_expression) (subscript_expression)] @_value))
] @import
  (#match? @_value "^require\\b"))

(import_statement source: (string (string_fragment) @module))
(named_imports (_) @item)
[(import_clause (identifier) @bound) (namespace_import (identifier) @bound)]
[(import_specifier name: (_) @bound !alias) (import_specifier alias: (_) @bound)]

(call_expression function: (identifier) @_name arguments: (arguments . (string (string_fragment) @module))
  (#eq? @_name "require"))
(variable_declarator name: (identifier) @bound)
(object_pattern (_) @item)
[(shorthand_property_identifier_pattern) @bound (pair_pattern value: (identifier) @bound)]
