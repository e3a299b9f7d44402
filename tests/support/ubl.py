"""Made-up invoices in the shape of UBL-TR. Like real ones, they are large because they embed their stylesheet."""

import base64
import functools
import random
from typing import Optional
from xml.etree import ElementTree

REAL_SIZE = 260 * 1024
VALID_TAX_NUMBER = "1234567890"
_SCHEMAS = "urn:oasis:names:specification:ubl:schema:xsd"


@functools.cache
def _stylesheet(size: int) -> str:
    return base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()


def invoice(uuid: str, tax_number: str = VALID_TAX_NUMBER, size: int = REAL_SIZE) -> str:
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<Invoice xmlns="{_SCHEMAS}:Invoice-2" xmlns:cac="{_SCHEMAS}:CommonAggregateComponents-2"
         xmlns:cbc="{_SCHEMAS}:CommonBasicComponents-2">
  <cbc:UBLVersionID>2.1</cbc:UBLVersionID>
  <cbc:CustomizationID>TR1.2</cbc:CustomizationID>
  <cbc:ProfileID>TEMELFATURA</cbc:ProfileID>
  <cbc:UUID>{uuid}</cbc:UUID>
  <cbc:Note>Yalnız bin iki yüz Türk lirasıdır. "Ödeme" &amp; teslimat: Iğdır, İstanbul\\Şişli</cbc:Note>
  <cac:AdditionalDocumentReference><cac:Attachment>
    <cbc:EmbeddedDocumentBinaryObject filename="görünüm.xslt">{_stylesheet(size)}</cbc:EmbeddedDocumentBinaryObject>
  </cac:Attachment></cac:AdditionalDocumentReference>
  <cac:AccountingCustomerParty><cac:Party>
    <cac:PartyIdentification><cbc:ID schemeID="VKN">{tax_number}</cbc:ID></cac:PartyIdentification>
    <cac:PartyName><cbc:Name>Örnek Çağdaş Gıda ve Üretim A.Ş.</cbc:Name></cac:PartyName>
  </cac:Party></cac:AccountingCustomerParty>
  <cac:LegalMonetaryTotal><cbc:PayableAmount currencyID="TRY">1200.00</cbc:PayableAmount></cac:LegalMonetaryTotal>
</Invoice>
"""


def uuid_and_tax_number(document: bytes) -> tuple[Optional[str], Optional[str]]:
    try:
        root = ElementTree.fromstring(document)
    except ElementTree.ParseError:
        return None, None
    return root.findtext("{*}UUID"), root.findtext(".//{*}PartyIdentification/{*}ID")
