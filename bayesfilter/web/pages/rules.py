"""The page for allow and block rules. A recipient can list and remove only their own rules."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bayesfilter.model.rules import Rule, parse_pattern
from bayesfilter.training.senders import SenderService
from bayesfilter.users import resolve_labeler
from bayesfilter.web.rendering import PAGE_SIZE, Notice, Pagination, redirect_back, render_page
from bayesfilter.web.requests import RequestContext


def list_rules(context: RequestContext) -> Response:
    """Return a page of the rules whose pattern or user contains the ?q= of `context`."""
    search_text = context.get_parameter("q").strip().lower()
    visible_rules = SenderService(context.installation).list_rules(
        None if context.session.is_operator else _get_rule_owner(context)
    )
    matches = [rule for rule in visible_rules if search_text in rule.pattern or search_text in rule.user]
    pagination = Pagination.from_request(context, len(matches))
    page_rules = matches[pagination.offset : pagination.offset + PAGE_SIZE]
    return render_page(context, "rules", rules=page_rules, pagination=pagination, search_text=search_text)


def apply_action(context: RequestContext) -> Response:
    """Remove or, for the operator, add the rule in the form of `context`, and redirect. Raises 400 otherwise."""
    action = context.form.get("action")
    pattern = context.form.get("pattern", "")
    if action == "remove":
        removed_patterns = SenderService(context.installation).remove_rules([pattern], _get_rule_owner(context))
        text = f"The rule for {pattern} {'is' if removed_patterns else 'was already'} removed."
        return redirect_back(context, "/rules", Notice([text]))
    if action not in ("allow", "block") or not context.session.is_operator:
        raise HTTPException(400, "There is no such action.")
    rule = Rule(
        pattern=parse_pattern(pattern),
        action="allow" if action == "allow" else "block",
        user=_get_rule_owner(context),
        unauthenticated="unauthenticated" in context.form,
    )
    return redirect_back(context, "/rules", Notice(add_rule(context, rule)))


def add_rule(context: RequestContext, rule: Rule) -> list[str]:
    """Store `rule`, and return the notice lines that describe its effect to the session in `context`."""
    SenderService(context.installation).add_rules([rule])
    if rule.action == "block":
        return [f"Mail from {rule.pattern} is now spam."]
    if rule.unauthenticated:
        return [f"Mail from {rule.pattern} is now never spam."]
    if context.installation.settings.authserv_ids:
        return [f"Mail from {rule.pattern} is now allowed, if it passes sender authentication."]
    fix = "Set authserv_ids." if context.session.is_operator else "Ask your postmaster."
    return [f"{rule.pattern} is allowed, but that has no effect yet: sender authentication is not configured. {fix}"]


def _get_rule_owner(context: RequestContext) -> str:
    """Return the user in the operator's form, or the recipient who is signed in."""
    if context.session.is_operator:
        return resolve_labeler(context.form.get("user", "").strip() or None, context.installation.settings)
    return resolve_labeler(context.session.mailbox, context.installation.settings)
