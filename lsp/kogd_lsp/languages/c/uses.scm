; What leads from a name to its definition. use_rules.py explains the captures.

(function_declarator declarator: [(identifier) (field_identifier)] @function.name) @function
(declaration declarator: [(function_declarator declarator: (identifier) @prototype)
  (pointer_declarator declarator: (function_declarator declarator: (identifier) @prototype))])
((declaration (storage_class_specifier) @_class declarator: (identifier) @prototype) (#eq? @_class "extern"))
((_ (storage_class_specifier) @_class declarator: [(identifier) @private (_ declarator: [(identifier) @private
    (_ declarator: (identifier) @private)])]) (#eq? @_class "static"))
(call_expression function: (_) @call.function arguments: (_) @call.arguments) @call

(struct_specifier name: (_) @class.name body: (_)) @class
(_ type: (_) @typed.type declarator: [
  [(identifier) (field_identifier) (type_identifier)] @typed
  (pointer_declarator declarator: [(identifier) (field_identifier)] @typed)
  (init_declarator declarator: [(identifier) @typed (pointer_declarator declarator: (identifier) @typed)])])
[(struct_specifier name: (_) @same.as !body) (parenthesized_expression (_) @same.as) (pointer_expression argument: (_) @same.as)] @same
