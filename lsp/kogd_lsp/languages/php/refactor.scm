; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(property_promotion_parameter name: (variable_name (name) @field))
(assignment_expression left: (member_access_expression object: (_) @_object name: (name) @field.assigned)
  (#eq? @_object "$this"))
(use_declaration) @field.unnamed @top_level
((method_declaration) @top_level (#match? @top_level "^function"))

[(if_statement) (else_clause)] @branch

(expression_statement
  [(function_call_expression function: (_) @effect) (member_call_expression name: (_) @effect)
   (scoped_call_expression name: (_) @effect) (throw_expression "throw" @effect)])
(assignment_expression left: (_) @effect)
(augmented_assignment_expression left: (_) @effect)

((comment) @directive (#match? @directive "^(//|#) *(@\\w|phpcs:)"))

(compound_statement) @block
(namespace_definition body: (_) @module @module.isolated)
(php_tag) @shebang
(argument (anonymous_function) @callback)
