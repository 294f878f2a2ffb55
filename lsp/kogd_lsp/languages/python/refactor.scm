; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(assignment
  left: [(attribute object: (identifier) @_self attribute: (_) @field.assigned)
         (pattern_list (attribute object: (identifier) @_self attribute: (_) @field.assigned))]
  (#eq? @_self "self"))

(decorator (attribute attribute: (_) @signature @signature.role (#any-of? @signature "setter" "deleter")))
((decorated_definition (decorator) @_mark (function_definition parameters: (_) @signature))
  (#match? @_mark "overload$"))
((decorator) @signature @signature.role (#match? @signature "\\.register\\b"))

[(if_statement) (elif_clause) (else_clause) (try_statement) (except_clause) (case_clause)] @branch

(expression_statement [(call function: (_) @effect) (await (call function: (_) @effect))])
(assignment left: (_) @effect)
(augmented_assignment left: (_) @effect)
(raise_statement "raise" @effect)
(assert_statement "assert" @effect)

((comment) @directive (#match? @directive "^# *([a-z]+: ?[a-z]|noqa|%%)"))
((comment) @directive.file (#match? @directive.file "^# *([a-z0-9]+: ?[a-z]|-\\*-|///)"))

(block) @block
(try_statement) @try
(decorated_definition) @decorated
(ellipsis) @ellipsis

(function_definition type_parameters: (_) @recent)
(class_definition type_parameters: (_) @recent)
(type_alias_statement "type" @recent left: (_) @recent "=" @recent)
((string (string_start) @_quote) @recent.string (#match? @_quote "[fFtT]"))
