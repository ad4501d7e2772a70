"""Run by Tryton's own Python: a company, its chart of accounts, and three patients as parties."""

import sys

from proteus import Model, config
from trytond.modules.account.tests.tools import create_chart
from trytond.modules.company.tests.tools import create_company, get_company

config.set_trytond("billing", config_file=sys.argv[1])
create_company()
create_chart(get_company())
for patient_id in ("Patient/7001", "Patient/7002", "Patient/7999"):
    Model.get("party.party")(name=patient_id, code=patient_id).save()
admin = Model.get("res.user").find([("login", "=", "admin")])[0]
admin.company = get_company()
admin.save()
