; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(subscript_declaration) @field.unnamed

; Labels tell overloads apart, as types do.
(parameter) @signature
(class_declaration "extension" @signature @signature.role)
((property_modifier) @signature (#match? @signature "^(static|class)$"))

(statements [(call_expression . (_) @effect) (try_expression (call_expression . (_) @effect))
             (await_expression (call_expression . (_) @effect))])
(assignment target: (_) @effect)
(property_declaration name: (pattern) @effect)
(throw_keyword) @effect

((comment) @directive (#match? @directive "^// ?(swiftlint:|swift-format-|swiftformat:|sourcery:|MARK:)"))
((comment) @directive.file (#match? @directive.file "^// ?swift-tools-version"))

(function_body) @block
(statements) @statements
(shebang_line) @shebang
