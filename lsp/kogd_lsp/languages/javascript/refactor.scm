; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(assignment_expression left: (member_expression object: (this) property: (_) @field.assigned))
(class_static_block) @field.unnamed

(method_definition ["get" "set" "static"] @signature @signature.role)

[(if_statement) (else_clause) (try_statement) (catch_clause)] @branch

(expression_statement [(call_expression function: (_) @effect) (await_expression (call_expression function: (_) @effect))])
(assignment_expression left: (_) @effect)
(augmented_assignment_expression left: (_) @effect)
(variable_declarator name: (_) @effect)
(throw_statement "throw" @effect)

((comment) @directive (#match? @directive "^/[/*] *([@#]\\w|[a-z0-9]+[- ](disable|enable|ignore))"))
((comment) @directive.file
  (#match? @directive.file "^/[/*]+\\s*(<\\w|@(ts-(no)?check|(no)?flow|jsx|format|[a-z]+-environment)|globals? |[a-z]+int[- :])")
  (#not-match? @directive.file "-line\\b"))

(statement_block) @block
(try_statement) @try
(hash_bang_line) @shebang

(arguments [(arrow_function body: (statement_block)) (function_expression) (generator_function)] @callback)
(call_expression function: (parenthesized_expression [(arrow_function) (function_expression)] @callback))
(program (labeled_statement body: [(function_declaration) (generator_function_declaration) (class_declaration)]) @misread)
