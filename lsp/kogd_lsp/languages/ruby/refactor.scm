; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

(assignment left: [(instance_variable) (class_variable)] @field.assigned)
(call !receiver method: (_) @_macro arguments: (argument_list (simple_symbol) @field) (#match? @_macro "^attr_"))
; What a class's body runs, such as `include Comparable`, `validates :name` and `private`.
([(class body: (_ (_) @field.unnamed))
  (module body: (_ (_) @field.unnamed))
  (singleton_class body: (_ (_) @field.unnamed))]
  (#not-match? @field.unnamed "^(attr_|def |class |module |#|=begin|\\s|@*\\w+ *= )"))

(singleton_method object: (_) @signature @signature.role)

[(if) (unless) (elsif) (else) (singleton_class)] @branch

[(body_statement (call method: (_) @effect)) (then (call method: (_) @effect)) (else (call method: (_) @effect))]
(body_statement (identifier) @effect)
(assignment left: (_) @effect)
(operator_assignment left: (_) @effect)

((comment) @directive (#match? @directive "^# ?(rubocop:|standard:|:\\w+:)"))
((comment) @directive.file (#match? @directive.file "^#(!| *(-\\*-|frozen_string_literal:|typed:|(en)?coding:))"))

(body_statement) @block
[(method !body) (singleton_method !body)] @empty
(do_block) @callback
