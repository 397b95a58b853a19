"""The route table, with the access level of each route."""

from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bayesfilter.errors import BayesfilterError
from bayesfilter.installation import Installation
from bayesfilter.reporting.examples import ExampleCatalog
from bayesfilter.web import api
from bayesfilter.web.authentication import TooManyFailuresError
from bayesfilter.web.background import BackgroundValue
from bayesfilter.web.endpoints import AccessControl, sign_out
from bayesfilter.web.error_responses import render_error
from bayesfilter.web.monitoring import Monitor, get_health, get_metrics
from bayesfilter.web.pages import access, classify, examples, history, quarantine, rules, trash
from bayesfilter.web.pages.overview import OverviewPage


def build_app(installation: Installation, monitor: Monitor) -> Starlette:
    """Return the ASGI application for the console and the API of `installation`, with metrics from `monitor`."""
    access_control = AccessControl(installation)
    operator_page = access_control.wrap_page
    shared_page = partial(access_control.wrap_page, allows_recipients=True)
    api_endpoint = access_control.wrap_api
    suspects = BackgroundValue(lambda: ExampleCatalog(installation).find_suspects())
    routes = [
        Route("/health", partial(get_health, monitor)),
        Route("/metrics", partial(get_metrics, monitor)),
        Mount("/static", StaticFiles(packages=[("bayesfilter.web", "static")])),
        Route("/sign-in", access_control.sign_in_with_password, methods=["GET", "POST"]),
        Route("/sign-out", shared_page(sign_out), methods=["POST"]),
        Route("/enter", access_control.sign_in_with_link),
        Route("/link", access_control.request_link, methods=["GET", "POST"]),
        Route("/", shared_page(OverviewPage(installation).show)),
        Route("/quarantine", shared_page(quarantine.list_messages)),
        Route("/quarantine", shared_page(quarantine.apply_action), methods=["POST"]),
        Route("/quarantine/{id}", shared_page(quarantine.show_message)),
        Route("/bin", shared_page(trash.list_messages)),
        Route("/bin", shared_page(trash.apply_action), methods=["POST"]),
        Route("/rules", shared_page(rules.list_rules)),
        Route("/rules", shared_page(rules.apply_action), methods=["POST"]),
        Route("/access", operator_page(access.handle_access_form), methods=["GET", "POST"]),
        Route("/history", operator_page(history.search_history)),
        Route("/history/{id}", operator_page(history.show_verdict)),
        Route("/history/{id}", operator_page(history.correct_verdict), methods=["POST"]),
        Route("/lessons", operator_page(partial(examples.list_examples, suspects))),
        Route("/lessons", operator_page(examples.forget_example), methods=["POST"]),
        Route("/try", operator_page(classify.classify_pasted_message), methods=["GET", "POST"]),
        Route("/api/classify", api_endpoint(api.classify_message), methods=["POST"]),
        Route("/api/learn", api_endpoint(api.train_message), methods=["POST"]),
        Route("/api/quarantine", api_endpoint(api.list_quarantined)),
        Route("/api/quarantine/{id}", api_endpoint(api.get_quarantined)),
        Route("/api/quarantine/{id}", api_endpoint(partial(api.delete_quarantined, as_spam=False)), methods=["DELETE"]),
        Route("/api/quarantine/{id}/release", api_endpoint(api.release_quarantined), methods=["POST"]),
        Route(
            "/api/quarantine/{id}/confirm",
            api_endpoint(partial(api.delete_quarantined, as_spam=True)),
            methods=["POST"],
        ),
    ]
    error_types = (HTTPException, TooManyFailuresError, BayesfilterError, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(error_types, render_error))
