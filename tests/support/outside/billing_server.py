"""Run by its own Python: a billing app in Django REST framework, on the PostgreSQL at a URL. It prints its port.

Nothing in it is unique but an account's number, so a save that is sent twice is stored twice.
"""

import sys
from urllib.parse import urlsplit

import django
import waitress
from django.conf import settings

database = urlsplit(sys.argv[1])
settings.configure(
    SECRET_KEY="only-for-tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    LOGGING={"version": 1, "disable_existing_loggers": False, "loggers": {"waitress.queue": {"level": "ERROR"}}},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": database.hostname,
            "PORT": database.port,
            "USER": database.username,
            "NAME": database.path[1:],
            "ATOMIC_REQUESTS": True,
            "CONN_MAX_AGE": None,
        }
    },
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_PAGINATION_CLASS": "rest_framework.pagination.PageNumberPagination",
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "PAGE_SIZE": 50,
        "UNAUTHENTICATED_USER": None,
    },
)
django.setup()

from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import connection, models  # noqa: E402
from django.urls import path  # noqa: E402
from rest_framework import generics, serializers  # noqa: E402


class Record(models.Model):
    class Meta:
        abstract, app_label, ordering = True, "billing", ["id"]


class Account(Record):
    number = models.TextField(unique=True)
    repository = models.TextField()


class Numbered(Record):
    number = models.TextField(editable=False)

    class Meta(Record.Meta):
        abstract = True

    def save(self, **options):
        super().save(**options)
        self.number = f"{self.prefix}-{self.id:05}"
        super().save(update_fields=["number"])


class Customer(Numbered):
    prefix = "C"
    account = models.ForeignKey(Account, models.PROTECT)
    email = models.EmailField(db_index=True)
    name = models.TextField()


class Invoice(Numbered):
    prefix = "INV"
    customer = models.ForeignKey(Customer, models.PROTECT)
    order_no = models.TextField(db_index=True)
    plan = models.TextField(choices=[(plan, plan) for plan in ("standard", "urgent", "warranty")])
    amount = models.DecimalField(max_digits=10, decimal_places=2)


def listed(kind, searched_by):
    class Fields(serializers.ModelSerializer):
        class Meta:
            model, fields = kind, "__all__"

    class View(generics.ListCreateAPIView):
        serializer_class = Fields

        def get_queryset(self):
            return kind.objects.filter(**{searched_by: self.request.query_params.get(searched_by)})

    return View.as_view()


urlpatterns = [
    path("accounts/", listed(Account, "number")),
    path("customers/", listed(Customer, "email")),
    path("invoices/", listed(Invoice, "order_no")),
]

with connection.schema_editor() as editor:
    for model in (Account, Customer, Invoice):
        editor.create_model(model)
server = waitress.create_server(get_wsgi_application(), host="127.0.0.1", port=0, connection_limit=900)
print(server.effective_port, flush=True)
server.run()
